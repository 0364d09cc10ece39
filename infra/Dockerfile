# From the repository's root: docker build -f infra/Dockerfile -t rayflow .
# PyPI's torch brings its own CUDA libraries, so one image serves GPU and CPU nodes.
FROM python:3.11-slim-bookworm

# `ray up` needs SSH and rsync, KubeRay's probes need wget, and rasterio needs expat.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY rayflow /src/rayflow
RUN pip install --no-cache-dir /src boto3 && rm -r /src

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
RUN useradd --create-home --uid 1000 ray
USER ray
# `ray up` mounts the token under the HOME that the image declares.
ENV HOME=/home/ray
RUN mkdir /home/ray/.ray
WORKDIR /home/ray
