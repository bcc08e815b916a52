for folder in /opt/cuda /usr/local/cuda; do
    if [ -x $folder/bin/nvcc ]; then export CUDA_HOME=$folder PATH=$folder/bin:$PATH; fi
done
export PYTHONPATH="$FUMEHOOD_TEMPLATE/../lib${PYTHONPATH:+:$PYTHONPATH}" PYTHONHASHSEED=0
export FUMEHOOD_FLAGS="-O3 -std=c++17 -lineinfo"
# From Hopper on, the suffix unlocks the instructions that only that architecture has.
export FUMEHOOD_TARGETS=$(for number in ${FUMEHOOD_ARCHITECTURES:-}; do
    if [ "$number" -ge 90 ]; then echo "${number}a"; else echo "$number"; fi
done)
export CUDA_CACHE_PATH=/tmp/cuda-cache
