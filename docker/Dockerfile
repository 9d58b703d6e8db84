# From the project's root: docker build -f docker/Dockerfile -t streamrcf .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamrcf streamrcf
# scikit-learn and SciPy would be a quarter of the image, and only `outliers` and the batch forests use them.
# hadolint ignore=DL3013
RUN python -m venv --without-pip /opt/streamrcf \
    && pip --python /opt/streamrcf/bin/python install --no-cache-dir ".[avro,otlp]" \
    && pip --python /opt/streamrcf/bin/python uninstall --yes scikit-learn scipy
COPY --chmod=755 docker/entrypoint.sh /opt/streamrcf/bin/with-portable-kernels
# -I keeps /source off the import path, so that the kernels are stored beside the installed package.
RUN /opt/streamrcf/bin/with-portable-kernels /opt/streamrcf/bin/python -I -c \
    "from streamrcf.detect.precompile import compile_kernels; compile_kernels()"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/streamrcf streamrcf
COPY --from=build /opt/streamrcf /opt/streamrcf
ENV PATH=/opt/streamrcf/bin:$PATH \
    HOME=/var/lib/streamrcf \
    STREAMRCF_DATA_DIR=/var/lib/streamrcf/data
USER 10001:10001
WORKDIR /var/lib/streamrcf
EXPOSE 8460 8470
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8460); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["with-portable-kernels", "streamrcf"]
CMD ["run"]
