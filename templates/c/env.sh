export CC=cc
export CXX=c++
export FUMEHOOD_FLAGS="-O3 -march=native -fPIC -fopenmp"
# Resolving each header's path is two thirds of GCC's calls on files, and every one is witnessed.
case $(readlink -f "$(command -v cc)") in *gcc*) export FUMEHOOD_GCC_FLAGS=-fno-canonical-system-headers ;; esac
