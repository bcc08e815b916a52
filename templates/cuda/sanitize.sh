# Runs a command under compute-sanitizer's memcheck, and leaves its report in $FUMEHOOD_REPORT.
# Torch would otherwise cut tensors from large blocks, inside which an overrun is not seen.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1 LC_ALL=C
# Libraries provoke errors of the API on purpose. Python may take long to reach its first CUDA call.
exec compute-sanitizer --tool memcheck --target-processes all --padding 256 --report-api-errors no \
    --launch-timeout 0 --print-limit 3 --show-backtrace device --error-exitcode 1 --log-file "$FUMEHOOD_REPORT" "$@"
