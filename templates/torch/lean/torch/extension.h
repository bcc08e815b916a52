// An extension tries this first. It leaves out the C++ front end: modules, optimisers, data loaders and the like.
#include <torch/types.h>
#include <torch/utils.h>
#include <torch/cuda.h>
#include <torch/version.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
