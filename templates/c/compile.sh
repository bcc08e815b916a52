# The default build: compile.sh -shared|-pie -o OUTPUT SOURCE...
# Each source is compiled in its own language, and C++ links the result if any of them is C++.
set -e
kind=$1 output=$3 linker=$CC objects= count=0
shift 3
for source; do
    case $source in
        *.c) compiler=$CC ;;
        *) compiler=$CXX linker=$CXX ;;
    esac
    case $compiler in cc | c++) quick=$FUMEHOOD_GCC_FLAGS ;; *) quick= ;; esac
    count=$((count + 1))
    objects="$objects $TMPDIR/$count.o"
    $compiler $FUMEHOOD_FLAGS $quick -c "$source" -o "$TMPDIR/$count.o"
done
mkdir -p "${output%/*}/"
# A missing function is then a failed build, not a crash when the library is loaded.
$linker $FUMEHOOD_FLAGS "$kind" -Wl,--as-needed,--no-undefined -o "$output" $objects -lm
