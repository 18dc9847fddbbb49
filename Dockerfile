# docs/deploy.md describes this image, and how it is tested.
ARG PYTHON=3.11

FROM python:${PYTHON}-bookworm AS build
# Extras of pyproject.toml, such as parquet,inspect.
ARG EXTRAS=
RUN apt-get update && apt-get install --yes --no-install-recommends tini
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python -m venv /opt/uncut \
    && /opt/uncut/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON}-slim-bookworm
COPY --from=build /usr/bin/tini /usr/bin/tini
COPY --from=build /opt/uncut /opt/uncut
# Group 0 is for platforms that pick their own user id.
RUN install -d -o 10001 -g 0 -m 0770 /var/lib/uncut
# The receivers keep their loopback default, which suits a sidecar. The API always needs a token.
ENV PATH=/opt/uncut/bin:$PATH \
    UNCUT_DATA_DIR=/var/lib/uncut \
    UNCUT_API=0.0.0.0:4380 \
    UNCUT_METRICS=0.0.0.0:9464
USER 10001:10001
VOLUME /var/lib/uncut
EXPOSE 4317 4318 4380 9464
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('localhost', int(os.environ['UNCUT_METRICS'].split(':')[-1])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# Process 1 ignores a signal that it has no handler for, and must reap a grader's orphans.
ENTRYPOINT ["/usr/bin/tini", "--", "uncut"]
CMD ["serve"]
