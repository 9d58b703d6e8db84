# A trial on one machine, with synthetic traffic: docker compose -f docker/compose.yaml up --build
# The dashboard is at http://localhost:8470, Grafana at http://localhost:3000 and Kafka at localhost:9092.
name: streamrcf

x-streamrcf: &streamrcf
  build: {context: .., dockerfile: docker/Dockerfile}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  depends_on:
    input-topic: {condition: service_completed_successfully}

services:
  kafka:
    image: &kafka apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:29092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,HOST://:29092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9092"]
      interval: 3s
      start_period: 2m

  # A worker exits if its input topic does not exist.
  input-topic:
    image: *kafka
    command: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic streamrcf-demo-metrics
    depends_on:
      kafka: {condition: service_healthy}

  traffic:
    <<: *streamrcf
    command: demo --traffic-only --brokers kafka:9092
    healthcheck: {disable: true}

  worker:
    <<: *streamrcf
    command: run --brokers kafka:9092 --topic streamrcf-demo-metrics
    volumes: ["worker:/var/lib/streamrcf"]
    mem_limit: 2g
    stop_grace_period: 1m

  dashboard:
    <<: *streamrcf
    command: dashboard --brokers kafka:9092 --host 0.0.0.0
    ports: ["127.0.0.1:8470:8470"]
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/8470"]

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/streamrcf.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/streamrcf.yaml:ro
      - ../configs/grafana-dashboard.json:/etc/grafana/dashboards/streamrcf.json:ro
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: hamedkarbasi93-kafka-datasource@1.7.2
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamrcf.json
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    depends_on:
      worker: {condition: service_healthy}

volumes:
  kafka:
  worker:
