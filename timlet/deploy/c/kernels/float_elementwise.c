//: rectify needs=floats flash=84 stack=0
/* A ceiling of 0 is none. */
KERNEL void rectify(float ceiling, const float *x, float *y, int32_t count)
{
    if (ceiling == 0) ceiling = infinite();
    for (int32_t i = 0; i < count; i++) y[i] = x[i] <= 0 ? 0 : ceiling < x[i] ? ceiling : x[i];
}

//: activate needs=floats flash=56 stack=32
KERNEL void activate(float (*function)(float, float), float setting, const float *x, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = function(x[i], setting);
}

//: leaky_relu_of flash=16 stack=0
KERNEL float leaky_relu_of(float x, float slope) { return x > 0 ? x : slope * x; }

//: sigmoid_of needs=exponential flash=24 stack=8
KERNEL float sigmoid_of(float x, float unused)
{
    (void)unused;
    return 1 / (1 + exponential(-x));
}

//: tanh_of needs=exponential flash=156 stack=16
/* Near 0, where the exponentials would cancel, it is Lambert's continued fraction. */
KERNEL float tanh_of(float x, float unused)
{
    float size = magnitude(x), square = x * x, above, below;
    (void)unused;
    if (size < 0.625f) {
        above = size * multiply_add(square + 105, square, 945);
        below = multiply_add(multiply_add(square, 15, 420), square, 945);
    } else {
        float grown = exponential(size > 10 ? 20 : size + size);
        above = grown - 1, below = grown + 1;
    }
    return x < 0 ? -(above / below) : above / below;
}

//: hard_swish_of needs=floats flash=64 stack=0
KERNEL float hard_swish_of(float x, float unused)
{
    (void)unused;
    return x <= -3 ? 0 : x >= 3 ? x : x * multiply_add(x, 1.0f / 6, 0.5f);
}

//: elu_of needs=tanh_of flash=68 stack=16
KERNEL float elu_of(float x, float alpha)
{
    if (x > 0) return x;
    float half = tanh_of(0.5f * x, 0);
    return alpha * ((half + half) / (1 - half));
}

//: softplus_of needs=exponential,logarithm_of_one_plus flash=56 stack=16
KERNEL float softplus_of(float x, float unused)
{
    float rest = logarithm_of_one_plus(exponential(-magnitude(x)));
    (void)unused;
    return x > 0 ? x + rest : rest;
}

//: mish_of needs=exponential flash=64 stack=16
KERNEL float mish_of(float x, float unused)
{
    float grown = exponential(x > 20 ? 20 : x), above = grown * (grown + 2);
    (void)unused;
    return x * (above / (above + 2));
}

//: gelu_of needs=exponential flash=172 stack=24
/* The normal distribution's tail is that of Abramowitz and Stegun, 7.1.26. */
KERNEL float gelu_of(float x, float unused)
{
    float t = 1 / multiply_add(magnitude(x) * 0.7071067811865476f, 0.3275911f, 1);
    float series = multiply_add(multiply_add(1.061405429f, t, -1.453152027f), t, 1.421413741f);
    series = multiply_add(multiply_add(series, t, -0.284496736f), t, 0.254829592f);
    float tail = 0.5f * (series * t) * exponential(-0.5f * (x * x));
    (void)unused;
    return x * (x < 0 ? tail : 1 - tail);
}

//: rough_gelu_of needs=sigmoid_of flash=60 stack=16
KERNEL float rough_gelu_of(float x, float unused)
{
    return x * sigmoid_of(2 * 0.7978845608028654f * x * multiply_add(0.044715f * x, x, 1), unused);
}

//: add_floats needs=floats flash=32 stack=0
KERNEL void add_floats(const float *a, const float *b, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = a[i] + b[i];
}

//: multiply_floats needs=floats flash=32 stack=0
KERNEL void multiply_floats(const float *a, const float *b, float *y, int32_t count)
{
    for (int32_t i = 0; i < count; i++) y[i] = a[i] * b[i];
}

//: scale_channels needs=floats flash=76 stack=4
typedef struct {
    int32_t channels;
    const float *constants; /* each channel's centre, scale and offset */
} ChannelNorm;

KERNEL void scale_channels(const ChannelNorm *layer, const float *x, float *y, int32_t count)
{
    for (const float *end = x + count; x != end;) {
        for (const float *c = layer->constants, *last = c + 3 * layer->channels; c != last; c += 3) {
            *y++ = multiply_add(*x++ - c[0], c[1], c[2]);
        }
    }
}

//: float_softmax needs=exponential,sum_in_chains flash=148 stack=40
KERNEL void float_softmax(const float *x, float *y, int32_t channels)
{
    float top = x[0], total = 0;
    for (int32_t c = 1; c < channels; c++) top = x[c] > top ? x[c] : top;
    for (int32_t c = 0; c < channels; c++) total += y[c] = exponential(x[c] - top);
    if (channels >= 32) total = sum_in_chains(y, channels, 0);
    for (int32_t c = 0; c < channels; c++) y[c] /= total;
}

//: log_softmax needs=exponential,logarithm_of_one_plus,double_sums flash=212 stack=56
KERNEL void log_softmax(const float *x, float *y, int32_t channels)
{
    int32_t best = 0;
    double others = 0;
    for (int32_t c = 1; c < channels; c++) best = x[c] > x[best] ? c : best;
    float top = x[best];
    for (int32_t c = 0; c < channels; c++) others += (double)(c == best ? 0 : exponential(x[c] - top));
    float shift = logarithm_of_one_plus((float)others);
    for (int32_t c = 0; c < channels; c++) y[c] = (x[c] - top) - shift;
}

//: norm needs=floats,square_root
typedef struct {
    int32_t channels;
    float epsilon;
    const float *gamma, *beta;
} Norm;

//: layer_norm needs=norm,sum_in_chains flash=188 stack=32
KERNEL void layer_norm(const Norm *layer, const float *x, float *y)
{
    int32_t channels = layer->channels;
    float mean = sum_in_chains(x, channels, 0) / (float)channels;
    for (int32_t c = 0; c < channels; c++) y[c] = x[c] - mean;
    float factor = 1 / square_root(sum_in_chains(y, channels, 1) / (float)channels + layer->epsilon);
    for (int32_t c = 0; c < channels; c++) y[c] = multiply_add(y[c] * factor, layer->gamma[c], layer->beta[c]);
}

//: group_norm needs=norm,double_quotients flash=556 stack=112
/* Each group has `size` neighbouring channels. */
KERNEL void group_norm(const Norm *layer, int32_t size, const float *x, float *y, int32_t count)
{
    int32_t channels = layer->channels;
    double members = count / channels * size;
    for (int32_t first = 0; first < channels; first += size) {
        double total = 0, squares = 0;
        for (int32_t c = first; c < first + size; c++) {
            double sum = 0;
            for (int32_t i = c; i < count; i += channels) sum += (double)x[i];
            total += sum;
        }
        float mean = (float)(total / members);
        for (int32_t c = first; c < first + size; c++) {
            double sum = 0;
            for (int32_t i = c; i < count; i += channels) y[i] = x[i] - mean, sum += (double)y[i] * (double)y[i];
            squares += sum;
        }
        float factor = 1 / square_root((float)(squares / members) + layer->epsilon);
        for (int32_t c = first; c < first + size; c++) {
            for (int32_t i = c; i < count; i += channels) {
                y[i] = multiply_add(y[i] * factor, layer->gamma[c], layer->beta[c]);
            }
        }
    }
}

//: l2_norm needs=sum_in_chains,square_root flash=72 stack=16
KERNEL void l2_norm(const float *x, float *y, int32_t channels)
{
    float length = square_root(sum_in_chains(x, channels, 1));
    for (int32_t c = 0; c < channels; c++) y[c] = x[c] / (length < 1e-12f ? 1e-12f : length);
}

//: local_norm needs=exponential,logarithm flash=148 stack=32
typedef struct {
    int32_t channels, reach; /* to either side */
    float k, share, beta;
} LocalNorm;

KERNEL void local_norm(const LocalNorm *layer, const float *x, float *y)
{
    for (int32_t c = 0; c < layer->channels; c++) {
        float total = 0;
        int32_t end = least(c + layer->reach + 1, layer->channels);
        for (int32_t i = greatest(c - layer->reach, 0); i < end; i++) total += x[i] * x[i];
        y[c] = x[c] * exponential(-layer->beta * logarithm(multiply_add(total, layer->share, layer->k)));
    }
}

//: score_errors needs=chains,channel_scaling,double_sums flash=472 stack=136
typedef struct {
    int32_t values, channels;
    float delta; /* Huber's. It is 0 for the absolute error, and -1 for the squared one. */
} Reconstruction;

/* The mean cost of x against a target that is still to be scaled. `is_real` may be null. */
KERNEL float score_errors(const Reconstruction *layer, const ChannelScaling *s, const uint8_t *is_real, const float *x,
                          const float *target)
{
    float chains[16], delta = layer->delta;
    double total = 0;
    int32_t real = 0;
    for (int32_t first = 0; first < layer->values; first += 8192) {
        start_chains(chains);
        for (int32_t i = first; i < least(first + 8192, layer->values); i++) {
            if (is_real && !is_real[i / layer->channels]) continue;
            float size = magnitude(x[i] - (target[i] - s->mean[i % s->channels]) / s->std[i % s->channels]);
            float near = delta < size ? delta : size, term = delta > 0 ? near * (size - 0.5f * near) : size;
            chains[i & 15] = multiply_add(term, delta < 0 ? size : 1, chains[i & 15]);
            real++;
        }
        total += (double)join_chains(chains);
    }
    float mean = (float)total / (float)layer->values;
    return is_real ? mean * ((float)(layer->values / layer->channels) / (float)greatest(real / layer->channels, 1)) : mean;
}
