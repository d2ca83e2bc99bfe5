# From the top of the repository: docker build -f deploy/Dockerfile -t peergrid .
FROM python:3.11-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

# This must match rayVersion in rayjob.yaml.
ARG RAY_VERSION=2.61

COPY . /source
# Ray's own extra has the server to which jobs are submitted. Only the install needs gcc.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && pip install --no-cache-dir /source "ray[default]==$RAY_VERSION.*" \
    && apt-get purge -y --auto-remove gcc libc6-dev && rm -rf /source /var/lib/apt/lists/*

RUN useradd --create-home --uid 1000 peergrid
USER 1000
WORKDIR /home/peergrid
ENV RAY_USAGE_STATS_ENABLED=0
