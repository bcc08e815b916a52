# docker build -t fumehood-cuda templates/cuda
# The driver's libraries and the GPU's nodes come from the host.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 python3-dev python3-pip \
    && pip install --break-system-packages --no-cache-dir ml-dtypes ninja numpy torch \
    && rm -rf /var/lib/apt/lists/*
