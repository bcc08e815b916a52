# Torch would otherwise ask a GPU, and a build has none.
export TORCH_CUDA_ARCH_LIST=$(for target in $FUMEHOOD_TARGETS; do echo "$target"; done | sed 's/[0-9]a\?$/.&/' | paste -sd ';')
export TORCH_EXTENSIONS_DIR=/tmp/torch-extensions TORCHINDUCTOR_CACHE_DIR=/tmp/inductor TRITON_CACHE_DIR=/tmp/triton
# A pool of compilers would outnumber the limit on processes, on cores that the case does not have.
export TORCHINDUCTOR_COMPILE_THREADS=1 MAX_JOBS=2
export TRITON_LIBCUDA_PATH=/opt/driver
export CPATH=/opt/material
