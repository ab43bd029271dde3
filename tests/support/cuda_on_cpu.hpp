// Just enough of CUDA and CuPy for a C++ compiler to run transpiled kernels on CPU threads, with bounds checked.
#include <math.h>
#include <omp.h>
#include <tuple>
#define STD std
#define __device__ static inline
#define __global__

struct Dim { unsigned x; };
static thread_local Dim blockIdx, threadIdx;
static const Dim gridDim{TEAMS}, blockDim{LANES};
static int out_of_bounds;

template <class T, int, bool, bool> struct CArray {
  T* data;
  long long size;
  T& operator[](long long i) const {
    static thread_local T nowhere;
    if (i >= 0 && i < size) return data[i];
    out_of_bounds = 1;
    return nowhere;
  }
};

template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
template <class T> T _floor_divide(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> T atomicAdd(T* at, T value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
double atomicAdd(double* at, double value) {
#pragma omp atomic
  *at += value;
  return 0;
}
template <class T> T atomicCAS(T* at, T expected, T value) {
  __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
template <class T> T atomicMin(T* at, T value) {
  T old = *at;
  for (T seen; value < old && (seen = atomicCAS(at, old, value)) != old;) old = seen;
  return old;
}

template <class Body> int launch(Body body) {
  out_of_bounds = 0;
#pragma omp parallel num_threads(TEAMS * LANES)
  {
    blockIdx.x = omp_get_thread_num() / LANES;
    threadIdx.x = omp_get_thread_num() % LANES;
    body();
  }
  return out_of_bounds;
}
