# The default build: nvcc for the architectures of the GPUs that cases may get.
for target in $FUMEHOOD_TARGETS; do
    set -- -gencode "arch=compute_$target,code=sm_$target" "$@"
done
for argument; do
    if [ "$previous" = -o ]; then mkdir -p "$(dirname "$argument")"; fi
    previous=$argument
done
# A missing function is then a failed build, not a crash when the library is loaded.
exec nvcc $FUMEHOOD_FLAGS -Xcompiler -fPIC,-fno-canonical-system-headers -Xlinker --no-undefined "$@"
