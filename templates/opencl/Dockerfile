# docker build -t fumehood-opencl templates/opencl
# It has PoCL and the file that points to NVIDIA's library. Add any other vendor's driver.
FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ ocl-icd-opencl-dev pocl-opencl-icd python3 python3-pip \
    && pip install --break-system-packages --no-cache-dir ml-dtypes numpy pyopencl \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd \
    && rm -rf /var/lib/apt/lists/*
