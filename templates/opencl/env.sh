export PYTHONPATH="$FUMEHOOD_TEMPLATE/../lib${PYTHONPATH:+:$PYTHONPATH}" PYTHONHASHSEED=0
export POCL_CACHE_DIR=/tmp/pocl PYOPENCL_NO_CACHE=1
export FUMEHOOD_FLAGS="-O2 -DCL_TARGET_OPENCL_VERSION=300"
# PoCL finds no CPU without this: sandboxes do not see the host's topology. Each core costs a thread.
export HWLOC_SYNTHETIC="numa:1(memory=$(awk '/MemTotal/ {print $2}' /proc/meminfo)kB) core:$(nproc | awk '{print ($1 > 64 ? 64 : $1)}') pu:1"
