//: matrix needs=floats
/* y = bias + x @ weights. Each output is one chain, or a sum of chains of `block` terms. The bias may be null. */
typedef struct {
    int32_t terms, block, columns;
    const void *weights;
    const float *bias;
} Matrix;

//: multiply_matrix needs=matrix flash=940 stack=96
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#define WRITTEN_OUT _Pragma("GCC unroll 8") /* so that the sums stay in registers */
#else
#define WRITTEN_OUT
#endif

INLINE void multiply_columns(const Matrix *m, const float *x, float *y, int32_t first, int width)
{
    const float *w = (const float *)m->weights + first;
    int32_t columns = m->columns, place = 0;
    for (int32_t k = 0; k < m->terms; k += m->block) {
        float sums[8];
        WRITTEN_OUT for (int i = 0; i < width; i++) sums[i] = m->bias && !k ? m->bias[first + i] : 0;
        for (const float *term = x + k, *end = x + least(k + m->block, m->terms); term != end; term++) {
            WRITTEN_OUT for (int i = 0; i < width; i++) sums[i] = multiply_add(*term, w[place + i], sums[i]);
            place += columns;
        }
        WRITTEN_OUT for (int i = 0; i < width; i++) y[first + i] = k ? y[first + i] + sums[i] : sums[i];
    }
}

KERNEL void multiply_matrix(const Matrix *m, const float *x, float *y)
{
    int32_t first = 0;
    for (; first + 8 <= m->columns; first += 8) multiply_columns(m, x, y, first, 8);
    for (; first + 2 <= m->columns; first += 2) multiply_columns(m, x, y, first, 2);
    if (first < m->columns) multiply_columns(m, x, y, first, 1);
}

//: multiply_signs needs=matrix flash=228 stack=64
/* The weights are bits, column after column, and 1 is +1. */
KERNEL void multiply_signs(const Matrix *m, const float *x, float *y)
{
    const uint8_t *bits = (const uint8_t *)m->weights;
    for (int32_t column = 0, bit = 0; column < m->columns; column++) {
        for (int32_t k = 0; k < m->terms; k += m->block) {
            float sum = m->bias && !k ? m->bias[column] : 0;
            for (int32_t i = k, end = least(k + m->block, m->terms); i < end; i++, bit++) {
                sum += bits[bit >> 3] >> (bit & 7) & 1 ? x[i] : -x[i];
            }
            y[column] = k ? y[column] + sum : sum;
        }
    }
}

//: cell_at needs=window
/* Where a cell of a pixel's window starts in the image, or -1 if it lies in the padding. */
INLINE int32_t cell_at(const Window *w, int32_t pixel, int32_t row, int32_t column)
{
    row = pixel / w->output_width * w->row_stride - w->top + row * w->row_dilation;
    column = pixel % w->output_width * w->column_stride - w->left + column * w->column_dilation;
    if (row < 0 || row >= w->height || column < 0 || column >= w->width) return -1;
    return (row * w->width + column) * w->channels;
}

//: float_convolution needs=matrix,cell_at
typedef struct {
    Window window;
    Matrix matrix;
    float pad_value;
} FloatConvolution;

//: convolve_floats needs=float_convolution flash=324 stack=112
KERNEL void convolve_floats(const FloatConvolution *layer, void (*multiply)(const Matrix *, const float *, float *),
                            const float *x, int32_t first, int32_t count, float *y, void *scratch)
{
    const Window w = layer->window;
    for (int32_t pixel = first; pixel < first + count; pixel++, y += layer->matrix.columns) {
        float *patch = floats_at(scratch);
        for (int32_t row = 0; row < w.rows; row++) {
            for (int32_t column = 0; column < w.columns; column++) {
                int32_t cell = cell_at(&w, pixel, row, column);
                if (cell < 0) {
                    for (int32_t c = 0; c < w.channels; c++) *patch++ = layer->pad_value;
                } else {
                    for (int32_t c = 0; c < w.channels; c++) *patch++ = x[cell + c];
                }
            }
        }
        multiply(&layer->matrix, floats_at(scratch), y);
    }
}

//: convolve_floats_depthwise needs=float_convolution flash=480 stack=112
KERNEL void convolve_floats_depthwise(const FloatConvolution *layer, const float *x, int32_t first, int32_t count, float *y)
{
    const Window w = layer->window;
    int32_t filters = layer->matrix.columns, multiplier = filters / w.channels;
    for (int32_t pixel = first; pixel < first + count; pixel++, y += filters) {
        const float *weights = (const float *)layer->matrix.weights;
        for (int32_t f = 0; f < filters; f++) y[f] = layer->matrix.bias ? layer->matrix.bias[f] : 0;
        for (int32_t tap = 0; tap < layer->matrix.terms; tap++, weights += filters) {
            int32_t cell = cell_at(&w, pixel, tap / w.columns, tap % w.columns);
            if (cell >= 0 && multiplier == 1) {
                for (int32_t f = 0; f < filters; f++) y[f] = multiply_add(x[cell + f], weights[f], y[f]);
            } else if (cell >= 0 || layer->pad_value != 0) {
                for (int32_t f = 0; f < filters; f++) {
                    y[f] = multiply_add(cell < 0 ? layer->pad_value : x[cell + f / multiplier], weights[f], y[f]);
                }
            }
        }
    }
}

//: float_pool needs=floats,cell_at
typedef struct {
    Window window;
    int32_t counts_padding, bottom, right; /* for an average */
} FloatPool;

//: max_pool_floats needs=float_pool flash=272 stack=80
/* NaN beats everything. */
KERNEL void max_pool_floats(const FloatPool *layer, const float *x, float *y, int32_t pixels)
{
    const Window w = layer->window;
    for (int32_t pixel = 0; pixel < pixels; pixel++) {
        for (int32_t c = 0; c < w.channels; c++) {
            float most = -infinite();
            for (int32_t row = 0; row < w.rows; row++) {
                for (int32_t column = 0; column < w.columns; column++) {
                    int32_t cell = cell_at(&w, pixel, row, column);
                    if (cell >= 0 && (x[cell + c] > most || x[cell + c] != x[cell + c])) most = x[cell + c];
                }
            }
            *y++ = most;
        }
    }
}

//: average_pool_floats needs=float_pool,double_sums flash=548 stack=160
/* A window of over 512 cells is summed in blocks of so many. */
KERNEL void average_pool_floats(const FloatPool *layer, const float *x, float *y, int32_t pixels)
{
    const Window w = layer->window;
    for (int32_t pixel = 0; pixel < pixels; pixel++) {
        int32_t rows = least(w.rows, w.top + w.height + layer->bottom - pixel / w.output_width * w.row_stride);
        int32_t columns = least(w.columns, w.left + w.width + layer->right - pixel % w.output_width * w.column_stride);
        for (int32_t c = 0; c < w.channels; c++) {
            double blocks = 0;
            float sum = 0;
            int32_t cells = 0, inside = 0;
            for (int32_t row = 0; row < w.rows; row++) {
                for (int32_t column = 0; column < w.columns; column++, cells++) {
                    int32_t cell = cell_at(&w, pixel, row, column);
                    if (cells && cells % 512 == 0) blocks += (double)sum, sum = 0;
                    if (cell >= 0) sum += x[cell + c], inside++;
                }
            }
            if (cells > 512) sum = (float)(blocks + (double)sum);
            *y++ = sum / (float)(layer->counts_padding ? rows * columns : inside);
        }
    }
}

//: resize needs=floats,double_products flash=392 stack=88
typedef struct {
    int32_t width, channels, output_height, output_width;
    const double *rows, *columns; /* where each of the output's lies in the input */
} Resizing;

/* The position before a place or after it, and its share. */
INLINE int32_t neighbour_of(double place, int is_after, double *share)
{
    int32_t before = (int32_t)place;
    double part = place - before;
    *share = is_after ? part : 1 - part;
    return before + (is_after && (float)part != 0);
}

KERNEL void resize(const Resizing *layer, const float *x, float *y)
{
    for (int32_t pixel = 0; pixel < layer->output_height * layer->output_width; pixel++, y += layer->channels) {
        for (int corner = 0; corner < 4; corner++) {
            double down, across;
            int32_t row = neighbour_of(layer->rows[pixel / layer->output_width], corner / 2, &down);
            int32_t column = neighbour_of(layer->columns[pixel % layer->output_width], corner % 2, &across);
            const float *cell = x + (row * layer->width + column) * layer->channels, share = (float)(down * across);
            for (int32_t c = 0; c < layer->channels; c++) y[c] = multiply_add(cell[c], share, corner ? y[c] : 0);
        }
    }
}
