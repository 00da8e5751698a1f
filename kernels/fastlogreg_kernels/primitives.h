/* The few operations that exist once per compiler: here for Cython, in loops/primitives.py for Numba. */
#ifndef FASTLOGREG_PRIMITIVES_H
#define FASTLOGREG_PRIMITIVES_H
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#  if defined(__AVX2__)
#    include <immintrin.h>
#  endif
#  if defined(__AVX512VL__)
#    define FLR_LANES 8
#  elif defined(__AVX2__)
#    define FLR_LANES 4
#  else
#    define FLR_LANES 2
#  endif
typedef double flr_lanes __attribute__((vector_size(8 * FLR_LANES)));
#  define FLR_INLINE static inline __attribute__((always_inline))
#  define FLR_LANE(v, i) (v)[i]
#  define flr_prefetch(p, i) __builtin_prefetch((p) + (i))
#else /* no vector types: a single lane */
#  define FLR_LANES 1
typedef double flr_lanes;
#  define FLR_INLINE static __forceinline
#  define FLR_LANE(v, i) (v)
#  define flr_prefetch(p, i) ((void)0)
#endif

#define FLR_EACH(count) for (int i = 0; i < FLR_LANES && i < (count); i++)
#define flr_splat(x) ((double)(x) - flr_zero())
#define flr_load(p, start, count) \
    (sizeof(*(p)) == 4 ? flr_load32((const float *)(p) + (start), count) : flr_load64((const double *)(p) + (start), count))
#define flr_store(p, start, count, v) flr_store64((p) + (start), count, v)

FLR_INLINE flr_lanes flr_zero(void) { flr_lanes v = {0}; return v; }
FLR_INLINE int64_t flr_to_bits(double x) { int64_t b; memcpy(&b, &x, 8); return b; }
FLR_INLINE double flr_from_bits(int64_t b) { double x; memcpy(&x, &b, 8); return x; }

#if FLR_LANES == 8
#  define FLR_MASK(count) ((__mmask8)((count) >= 8 ? 255 : (1 << (count)) - 1))
#  define flr_load64(p, count) _mm512_maskz_loadu_pd(FLR_MASK(count), p)
#  define flr_load32(p, count) _mm512_cvtps_pd(_mm256_maskz_loadu_ps(FLR_MASK(count), p))
#  define flr_store64(p, count, v) _mm512_mask_storeu_pd(p, FLR_MASK(count), v)
#  define flr_total(v) _mm512_reduce_add_pd(v)
#  define flr_larger _mm512_max_pd
#  define flr_smaller _mm512_min_pd
#elif FLR_LANES == 4
#  define FLR_MASK(count) _mm_cmpgt_epi32(_mm_set1_epi32((int)(count)), _mm_setr_epi32(0, 1, 2, 3))
#  define FLR_WIDE_MASK(count) _mm256_cvtepi32_epi64(FLR_MASK(count))
#  define flr_load64(p, count) ((count) >= 4 ? _mm256_loadu_pd(p) : _mm256_maskload_pd(p, FLR_WIDE_MASK(count)))
#  define flr_load32(p, count) _mm256_cvtps_pd((count) >= 4 ? _mm_loadu_ps(p) : _mm_maskload_ps(p, FLR_MASK(count)))
#  define flr_store64(p, count, v) ((count) >= 4 ? _mm256_storeu_pd(p, v) : _mm256_maskstore_pd(p, FLR_WIDE_MASK(count), v))
#  define flr_larger _mm256_max_pd
#  define flr_smaller _mm256_min_pd
FLR_INLINE double flr_total(flr_lanes v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#else
FLR_INLINE flr_lanes flr_load64(const double *p, int64_t count) { flr_lanes v = {0}; FLR_EACH(count) FLR_LANE(v, i) = p[i]; return v; }
FLR_INLINE flr_lanes flr_load32(const float *p, int64_t count) { flr_lanes v = {0}; FLR_EACH(count) FLR_LANE(v, i) = p[i]; return v; }
FLR_INLINE void flr_store64(double *p, int64_t count, flr_lanes v) { FLR_EACH(count) p[i] = FLR_LANE(v, i); }
FLR_INLINE double flr_total(flr_lanes v) { double sum = 0; FLR_EACH(FLR_LANES) sum += FLR_LANE(v, i); return sum; }
#  define FLR_CHOOSE(test) FLR_EACH(FLR_LANES) FLR_LANE(a, i) = FLR_LANE(a, i) test FLR_LANE(b, i) ? FLR_LANE(a, i) : FLR_LANE(b, i)
FLR_INLINE flr_lanes flr_larger(flr_lanes a, flr_lanes b) { FLR_CHOOSE(>); return a; }
FLR_INLINE flr_lanes flr_smaller(flr_lanes a, flr_lanes b) { FLR_CHOOSE(<); return a; }
#endif

/* The x86-64 microarchitecture level of this processor, or 1 where that cannot be asked. */
#if defined(__GNUC__) && defined(__x86_64__)
#  define FLR_HAS(feature) __builtin_cpu_supports(feature)
#  define flr_cpu_level() (!(FLR_HAS("avx2") && FLR_HAS("fma") && FLR_HAS("bmi2")) ? 1 \
    : FLR_HAS("avx512vl") && FLR_HAS("avx512dq") && FLR_HAS("avx512bw") ? 4 : 3)
#else
#  define flr_cpu_level() 1
#endif
#endif
