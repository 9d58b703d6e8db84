"""Workers on a cluster with TLS, SASL and ACLs."""

import time

import pytest

from streamrcf.config.loader import load_settings
from tests.support.application import Application
from tests.support.events import encode_keyed, generate_events
from tests.support.secured_cluster import PASSWORD, SHORT_TOKEN_LIFETIME_S, read_documented_acls

pytestmark = pytest.mark.usefixtures("compiled_kernels")


def build_environment(secured_cluster, method, **overrides):
    """Return the environment variables with which a worker authenticates by `method`."""
    listener, security = secured_cluster.get_authentication_methods()[method]
    variables = {f"STREAMRCF_SECURITY__{name.upper()}": str(value) for name, value in (security | overrides).items()}
    return variables | {"STREAMRCF_BROKERS": secured_cluster.get_address(listener)}


def test_each_authentication_method_serves_membership_fetch_and_produce(secured_cluster, tmp_path):
    methods = ("tls", "mutual", "plain", "scram-512", "oauth")
    worker_settings = {"partitions": len(methods), "standbys": 0, "session_timeout": "PT10S"}
    with Application(secured_cluster, tmp_path, worker=worker_settings) as app:
        workers = [app.start_worker(method, env=build_environment(secured_cluster, method)) for method in methods]
        workers[0].wait_until(lambda: all(worker.get_metric("partitions") == 1 for worker in workers))
        app.send_records(encode_keyed(generate_events(50, 20)))
        app.wait_until_processed()
        workers[0].wait_until(lambda: all(worker.get_metric("points_scored_total") for worker in workers))
        app.stop_workers()
        assert not any(PASSWORD in worker.log for worker in workers)


def test_token_expiry_loses_nothing(secured_cluster, tmp_path):
    environment = build_environment(secured_cluster, "oauth", oauth_scope="kafka brief")
    with Application(secured_cluster, tmp_path, worker={"session_timeout": "PT8S"}) as app:
        app.start_worker(env=environment).wait_until_ready()
        # The broker closes each connection when the token with which it was opened expires.
        for second in range(SHORT_TOKEN_LIFETIME_S + 2):
            app.send_records(encode_keyed(generate_events(5, 50, first_step=50 * second)))
            time.sleep(1)
        app.assert_output_matches_replay()


def test_documented_acls_suffice_to_run_and_restore(secured_cluster, tmp_path):
    environment = build_environment(secured_cluster, "plain", username="limited")
    with Application(secured_cluster, tmp_path, worker={"partitions": 2}) as app:
        for spec in app.topic_names.build_specs(2):
            secured_cluster.create_topic(spec.name, spec.partition_count, spec.config)
        secured_cluster.set_grants(read_documented_acls(load_settings(app.config_path)))
        for index, name in enumerate(("first", "restored")):
            app.stop_workers()
            worker = app.start_worker(name, env=environment)
            app.send_records([*encode_keyed(generate_events(3, 400, first_step=400 * index)), b"not json"])
            app.wait_until_processed()
        output = app.assert_output_matches_replay()
        assert all(output[name] for name in ("scores", "alerts", "rejected"))
        assert "ERROR" not in worker.log
