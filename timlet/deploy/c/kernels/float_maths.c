//: floats needs=multiply_add
/* Float layers repeat timlet's operations in timlet's order, so each sum and each function below is written out. */
typedef union {
    float real;
    uint32_t bits;
} FloatBits;

INLINE uint32_t bits_of(float x)
{
    FloatBits number = {x};
    return number.bits;
}

INLINE float float_from(uint32_t bits)
{
    FloatBits number;
    number.bits = bits;
    return number.real;
}

INLINE float infinite(void) { return float_from(0x7F800000); }
INLINE float magnitude(float x) { return float_from(bits_of(x) & 0x7FFFFFFF); }
INLINE float *floats_at(void *room) { return (float *)room; }

/* timlet counts denormals as zero, and so does the processor for the length of a call. */
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
#define GET_MODE(mode) __asm__ volatile("vmrs %0, fpscr" : "=r"(mode))
#define SET_MODE(mode) __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory", "cc")
#define NO_DENORMALS 0x1000000
#elif defined(__GNUC__) && defined(__aarch64__)
#define GET_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define SET_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#define NO_DENORMALS 0x1000000
#elif defined(__GNUC__) && defined(__x86_64__)
#define GET_MODE(mode) (mode = __builtin_ia32_stmxcsr())
#define SET_MODE(mode) __builtin_ia32_ldmxcsr((unsigned)(mode))
#define NO_DENORMALS 0x8040
#else
#define GET_MODE(mode) (mode = 0)
#define SET_MODE(mode) (void)(mode)
#define NO_DENORMALS 0
#endif

INLINE uintptr_t flush_denormals(void)
{
    uintptr_t mode;
    GET_MODE(mode);
    SET_MODE(mode | NO_DENORMALS);
    return mode;
}

INLINE void restore_mode(uintptr_t mode) { SET_MODE(mode); }

//: double_sums linked=1052
/* Some long sums are in double precision, for which a small processor links in the compiler's own routines. */

//: double_products needs=double_sums linked=680
/* So are some products. */

//: double_quotients needs=double_products linked=1060
/* And some quotients. */

//: ln_2 needs=floats
#define LN_2_HIGH 0.693145751953125f /* it has few bits, so its multiples are exact */
#define LN_2_LOW 1.4286068203094173e-06f

/* Splits e^x into 2^n e^r, with r within half of ln 2. It gives 2^n. */
INLINE float split_power(float x, float *r)
{
    float shifted = multiply_add(x, 1.4426950408889634f, 12582912.0f); /* which leaves n in the low bits */
    float n = shifted - 12582912.0f;
    *r = multiply_add(-n, LN_2_LOW, multiply_add(-n, LN_2_HIGH, x));
    return float_from((bits_of(shifted) + 127) << 23);
}

/* (e^r - 1 - r) / r^2 */
INLINE float rest_of_series(float r)
{
    float series = multiply_add(1.0f / 5040, r, 1.0f / 720);
    series = multiply_add(multiply_add(series, r, 1.0f / 120), r, 1.0f / 24);
    return multiply_add(multiply_add(series, r, 1.0f / 6), r, 0.5f);
}

//: exponential needs=ln_2 flash=216 stack=0
KERNEL float exponential(float x)
{
    if (x < -87) return 0;
    if (x > 88) return infinite();
    float r, power = split_power(x, &r);
    return multiply_add(multiply_add(rest_of_series(r), r, 1), r, 1) * power;
}

//: exponential_less_one needs=ln_2 flash=204 stack=0
KERNEL float exponential_less_one(float x)
{
    float r, power = split_power(x > 80 ? 80 : x < -80 ? -80 : x, &r);
    return multiply_add(power, multiply_add(rest_of_series(r), r * r, r), power - 1);
}

//: logarithm needs=ln_2 flash=152 stack=0
/* ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of root 2 of 1 */
KERNEL float logarithm(float x)
{
    if (!(x < infinite())) return x;
    int32_t n = (int32_t)(bits_of(x) - 0x3F3504F3) >> 23;
    float m = float_from(bits_of(x) - ((uint32_t)n << 23)), s = (m - 1) / (m + 1), square = s * s;
    float series = multiply_add(multiply_add(2.0f / 9, square, 2.0f / 7), square, 2.0f / 5);
    float near = multiply_add(multiply_add(series, square, 2.0f / 3), square * s, s + s);
    return multiply_add((float)n, LN_2_HIGH, multiply_add((float)n, LN_2_LOW, near));
}

//: logarithm_of_one_plus needs=logarithm flash=68 stack=24
KERNEL float logarithm_of_one_plus(float x)
{
    float total = 1 + x; /* the factor below restores the digits that this sum drops */
    return total == 1 ? x : logarithm(total) * (x / (total - 1));
}

//: chains needs=floats
/* A sum along a vector has 16 interleaved chains, which are joined in pairs. */
INLINE void start_chains(float *chains)
{
    for (int i = 0; i < 16; i++) chains[i] = 0;
}

INLINE float join_chains(float *chains)
{
    for (int distance = 8; distance; distance /= 2) {
        for (int i = 0; i < distance; i++) chains[i] += chains[i + distance];
    }
    return chains[0];
}

//: sum_in_chains needs=chains flash=144 stack=72
/* The sum of the values, or of their squares. */
KERNEL float sum_in_chains(const float *x, int32_t count, int squares)
{
    float chains[16];
    start_chains(chains);
    for (int32_t i = 0; i < count; i++) chains[i & 15] = multiply_add(x[i], squares ? x[i] : 1, chains[i & 15]);
    return join_chains(chains);
}

//: fill_with_sample needs=floats,channel_scaling flash=148 stack=28
/* The self-test's sample from value `first` on: ids below `vocabulary`, or if that is 0, noise of the usual size. */
KERNEL void fill_with_sample(const ChannelScaling *s, int32_t vocabulary, float *y, int32_t first, int32_t count)
{
    for (int32_t i = first; i < first + count; i++) {
        uint32_t mixed = (uint32_t)(i + 1) * 2654435761u;
        int32_t byte = (int32_t)((mixed ^ mixed >> 15) * 2246822519u >> 24), c = i % s->channels;
        *y++ = vocabulary ? (float)(byte % vocabulary) : multiply_add((float)(byte - 128) / 64, s->std[c], s->mean[c]);
    }
}
