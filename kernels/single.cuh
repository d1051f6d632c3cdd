// float32 arithmetic that keeps subnormal values, as a CPU's does. CuPy compiles with -ftz=true, under which the
// operators and conversions of `float` take them for 0, but that option leaves inline PTX alone.

struct Single {
  float value;

  __device__ __forceinline__ operator double() const {
#ifdef __CUDA_ARCH__
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
#else
    return value;
#endif
  }
};

__device__ __forceinline__ Single single(double value) {
#ifdef __CUDA_ARCH__
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return {result};
#else
  return {(float)value};
#endif
}

#ifdef __CUDA_ARCH__
#define SINGLE_OPERATOR(sign, instruction)                                        \
  __device__ __forceinline__ Single operator sign(Single left, Single right) {    \
    asm(instruction ".rn.f32 %0, %0, %1;" : "+f"(left.value) : "f"(right.value)); \
    return left;                                                                  \
  }
#else
#define SINGLE_OPERATOR(sign, instruction) \
  inline Single operator sign(Single left, Single right) { return {left.value sign right.value}; }
#endif

SINGLE_OPERATOR(+, "add")
SINGLE_OPERATOR(-, "sub")
SINGLE_OPERATOR(/, "div")
