//: format
/* real = (q - zero_point) * scale */
typedef struct {
    float scale;
    int32_t zero_point;
} Format;

/* Halves are rounded away from zero, and NaN gives the lowest value. */
INLINE int8_t nearest(float real, Format format)
{
    float steps = real / format.scale;
    steps = steps > 256.0f ? 256.0f : steps > -256.0f ? steps : -256.0f;
    return saturate((int32_t)(steps + (steps < 0 ? -0.49999997f : 0.49999997f)) + format.zero_point);
}

INLINE float real_of(int8_t q, Format format) { return (float)(q - format.zero_point) * format.scale; }

//: channel_scaling
typedef struct {
    int32_t channels;
    const float *mean, *std;
} ChannelScaling;

//: standardize needs=channel_scaling flash=68 stack=16
KERNEL void standardize(const ChannelScaling *s, const float *x, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = (x[i] - s->mean[i % s->channels]) / s->std[i % s->channels];
}

//: multiply_add
/* a * b + c, rounded once */
INLINE float multiply_add(float a, float b, float c)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_FMA)
    __asm__("vfma.f32 %0, %1, %2" : "+t"(c) : "t"(a), "t"(b));
    return c;
#elif defined(__OPTIMIZE__) && (defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__aarch64__))
    return __builtin_fmaf(a, b, c);
#else
    double product = (double)a * (double)b; /* which is exact */
    union { double real; uint64_t bits; } sum = {product + (double)c};
    if ((sum.bits & 0x1FFFFFFF) == 0x10000000) { /* just between two floats, so what the sum lost decides */
        double part = sum.real - product, lost = (product - (sum.real - part)) + ((double)c - part);
        if (lost != 0) sum.bits = (lost > 0) == (sum.real > 0) ? sum.bits + 1 : sum.bits - 1;
    }
    return (float)sum.real;
#endif
}

//: unstandardize needs=channel_scaling,multiply_add flash=60 stack=16
KERNEL void unstandardize(const ChannelScaling *s, const float *x, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = multiply_add(x[i], s->std[i % s->channels], s->mean[i % s->channels]);
}

//: quantize needs=format,channel_scaling flash=192 stack=16
KERNEL void quantize(const ChannelScaling *s, const Format *format, const float *x, int8_t *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        y[i] = nearest((x[i] - s->mean[i % s->channels]) / s->std[i % s->channels], *format);
    }
}

//: dequantize needs=format flash=52 stack=4
KERNEL void dequantize(const Format *format, const int8_t *x, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = real_of(x[i], *format);
}

//: embed needs=copy flash=112 stack=40
/* An id that the table lacks gets the nearest row. */
KERNEL void embed(const void *table, int32_t rows, int32_t row_bytes, const float *ids, void *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        int32_t row = ids[i] >= (float)rows ? rows - 1 : ids[i] > 0 ? (int32_t)ids[i] : 0;
        copy((const int8_t *)table + row * row_bytes, (int8_t *)y + i * row_bytes, row_bytes);
    }
}

//: square_root flash=8 stack=0
/* The nearest float to the root of a number that is not negative: by an instruction, or digit by digit. */
KERNEL float square_root(float x)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && !defined(TIMLET_PORTABLE)
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
    return x;
#else
    if (x < 1.17549435e-38f) return 0;
    if (!(x <= 3.40282347e38f)) return x;
    union { float real; uint32_t bits; } number = {x};
    uint32_t exponent = (number.bits >> 23) + 127, root = 0;
    uint32_t rest = ((number.bits & 0x7FFFFF) | 0x800000) << (1 + (exponent & 1));
    for (uint32_t bit = 0x1000000; bit; bit >>= 1, rest *= 2) {
        if (2 * root + bit <= rest) rest -= 2 * root + bit, root += bit;
    }
    number.bits = ((root + 1) >> 1) + (((exponent >> 1) - 1) << 23);
    return number.real;
#endif
}

//: normalise_int8 needs=format,square_root flash=352 stack=24
typedef struct {
    Format input, output;
    float epsilon;
    int32_t channels;
    const float *gamma, *beta;
} Int8Norm;

KERNEL void normalise_int8(const Int8Norm *layer, const int8_t *x, int8_t *y)
{
    float total = 0, squares = 0, count = (float)layer->channels;
    for (int32_t c = 0; c < layer->channels; c++) total += real_of(x[c], layer->input);
    for (int32_t c = 0; c < layer->channels; c++) {
        float centred = real_of(x[c], layer->input) - total / count;
        squares += centred * centred;
    }
    float factor = 1.0f / square_root(squares / count + layer->epsilon);
    for (int32_t c = 0; c < layer->channels; c++) {
        float centred = real_of(x[c], layer->input) - total / count;
        y[c] = nearest(centred * factor * layer->gamma[c] + layer->beta[c], layer->output);
    }
}
