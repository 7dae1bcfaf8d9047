//: base
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 8
/* These passes would spill the sums, lengthen short loops, call the C library, and round floats otherwise. */
#pragma GCC optimize("O2", "no-schedule-insns", "no-tree-scev-cprop")
#pragma GCC optimize("no-tree-loop-distribute-patterns", "fp-contract=off")
#define KERNEL static __attribute__((noipa))
#elif defined(__GNUC__)
#define KERNEL static __attribute__((noinline))
#else
#define KERNEL static
#endif

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define ALIGNED __attribute__((aligned(4)))
#else
#define INLINE static inline
#define ALIGNED
#endif

/* Define TIMLET_PORTABLE to do without Arm's DSP instructions. */
#if defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN) && !defined(TIMLET_PORTABLE) \
    && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 10))
#define WITH_DSP 1
#include <arm_acle.h>

typedef int32_t __attribute__((may_alias, aligned(1))) Word; /* four bytes, at any address */
typedef struct __attribute__((may_alias)) {
    int32_t low, high;
} TwoWords;

/* One load for two aligned words. Left to itself, the compiler makes two. */
INLINE TwoWords two_words(const void *array, int index)
{
#ifdef __thumb2__
    typedef uint64_t __attribute__((may_alias, aligned(4))) Both;
    TwoWords two;
    __asm__("ldrd %0, %1, %2" : "=r"(two.low), "=r"(two.high) : "m"(((const Both *)array)[index]));
    return two;
#else
    return ((const TwoWords *)array)[index];
#endif
}

/* Bytes 1 and 3 of a word as two int16, as __sxtb16 gives bytes 0 and 2. */
INLINE int32_t odd_bytes(int32_t x)
{
    int32_t y;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(y) : "r"(x));
    return y;
}

/* start + a * b / 2^32, with halves rounded up */
INLINE int32_t add_high_product(int32_t start, int32_t a, int32_t b)
{
    int32_t y;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(y) : "r"(a), "r"(b), "r"(start));
    return y;
}

INLINE int8_t saturate(int32_t x)
{
    int32_t y;
    __asm__("ssat %0, #8, %1" : "=r"(y) : "r"(x));
    return (int8_t)y;
}
#else
#define WITH_DSP 0

INLINE int32_t add_high_product(int32_t start, int32_t a, int32_t b)
{
    return start + (int32_t)(((int64_t)a * b + 0x80000000) >> 32);
}

INLINE int8_t saturate(int32_t x) { return (int8_t)(x < -128 ? -128 : x > 127 ? 127 : x); }
#endif

INLINE int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }
INLINE int32_t greatest(int32_t a, int32_t b) { return a > b ? a : b; }

//: rescale
/* a * b / 2^31, with halves rounded up */
INLINE int32_t high_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x40000000) >> 31); }

/* x / 2^bits, with halves rounded away from zero */
INLINE int32_t rounding_shift(int32_t x, int32_t bits)
{
    int32_t mask = (int32_t)(((uint32_t)1 << bits) - 1);
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0));
}

/* x * multiplier * 2^(shift - 31), rounded twice, as TFLite Micro does */
INLINE int32_t rescale(int32_t x, int32_t multiplier, int32_t shift)
{
    if (shift > 0) { /* what would overflow is far past any int8 */
        int32_t most = 0x3FFFFFFF >> shift;
        return high_product(greatest(least(x, most + 1), -most - 1) * ((int32_t)1 << shift), multiplier);
    }
    return rounding_shift(high_product(x, multiplier), -shift);
}

//: window
/* An image, with its channels last, and a window that slides over it. */
typedef struct {
    int32_t height, width, channels;
    int32_t rows, columns, row_stride, column_stride, row_dilation, column_dilation;
    int32_t top, left; /* the padding */
    int32_t output_width;
} Window;

//: slide flash=56 stack=0
/* Moves a feature map within the arena, to close a gap. Both places and the size are multiples of 4. */
KERNEL void slide(const int8_t *from, int8_t *to, int32_t bytes)
{
#if WITH_DSP
    typedef Word Piece;
#else
    typedef int8_t Piece;
#endif
    const Piece *x = (const Piece *)from, *end = (const Piece *)(from + bytes);
    Piece *y = (Piece *)to;
    if (to < from) {
        while (x != end) *y++ = *x++;
    } else {
        for (y += end - x; end != x;) *--y = *--end;
    }
}

//: copy flash=44 stack=0
KERNEL void copy(const void *from, void *to, int32_t bytes)
{
    const int8_t *x = (const int8_t *)from, *end = x + bytes;
    int8_t *y = (int8_t *)to;
#if WITH_DSP
    for (; end - x >= 4; x += 4, y += 4) *(Word *)y = *(const Word *)x;
#endif
    while (x != end) *y++ = *x++;
}

//: pick flash=24 stack=0
/* Copies bytes that lie `step` apart. */
KERNEL void pick(const int8_t *x, int32_t step, int8_t *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = x[i * step];
}

//: fill flash=20 stack=0
KERNEL void fill(void *to, int8_t value, int32_t bytes)
{
    for (int32_t i = 0; i < bytes; i++) ((int8_t *)to)[i] = value;
}

//: check flash=48 stack=8
static uint32_t checksum; /* of every layer's output, in the self-test; otherwise 0 */

KERNEL void check(const void *values, int32_t bytes)
{
    if (!checksum) return;
    for (int32_t i = 0; i < bytes; i++) {
        uint32_t value = ((const uint8_t *)values)[i];
        checksum += 2 * value * value * value; /* which keeps it odd */
    }
}

//: fill_with_noise flash=56 stack=4
KERNEL void fill_with_noise(int8_t *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        uint32_t mixed = (uint32_t)(i + 1) * 2654435761u;
        y[i] = (int8_t)((int32_t)((mixed ^ mixed >> 15) * 2246822519u >> 24) - 128);
    }
}
