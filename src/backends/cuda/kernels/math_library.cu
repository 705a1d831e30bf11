// The functions that generated kernels call. The build compiles them to PTX, and the generator copies those that a
// module needs into it. Each is named keel_OP_TYPE after its MapOp.

#define KEEL_FUNCTION(name, f32, f64)                                    \
  extern "C" __device__ float keel_##name##_f32(float a) { return f32; } \
  extern "C" __device__ double keel_##name##_f64(double a) { return f64; }
#define KEEL_STANDARD(name) KEEL_FUNCTION(name, name##f(a), name(a))

KEEL_STANDARD(exp)
KEEL_STANDARD(log)
KEEL_STANDARD(log1p)
KEEL_STANDARD(erf)
KEEL_STANDARD(tanh)
KEEL_STANDARD(sin)
KEEL_STANDARD(cos)
KEEL_STANDARD(tan)
KEEL_STANDARD(asin)
KEEL_STANDARD(acos)
KEEL_STANDARD(atan)
KEEL_STANDARD(sinh)
KEEL_STANDARD(cosh)
KEEL_STANDARD(asinh)
KEEL_STANDARD(acosh)
KEEL_STANDARD(atanh)
KEEL_FUNCTION(sigmoid, __frcp_rn(1 + expf(-a)), __drcp_rn(1 + exp(-a)))

extern "C" __device__ float keel_rem_f32(float a, float b) { return fmodf(a, b); }
extern "C" __device__ double keel_rem_f64(double a, double b) { return fmod(a, b); }
extern "C" __device__ float keel_pow_f32(float a, float b) { return powf(a, b); }
extern "C" __device__ double keel_pow_f64(double a, double b) { return pow(a, b); }
