# This image has not been built or run. From the root of the repository:
#   docker build -f deployments/Dockerfile -t ragmeter .
FROM python:3.11-slim

# `local` adds the embedded judge. It brings PyTorch, which is several GB unless pip is pointed at a CPU build.
ARG EXTRAS=redis

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]"

RUN useradd --create-home --uid 1000 ragmeter && install -d -o ragmeter /data
USER ragmeter
WORKDIR /data

# Importing ragmeter turns telemetry off, but the `prefect` command does not import it.
ENV RAGMETER_HOME=/data \
    HF_HOME=/data/models \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false

CMD ["ragmeter", "--help"]
