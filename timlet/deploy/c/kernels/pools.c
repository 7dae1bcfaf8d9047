//: cells needs=window
/* The cells of a window that lie in the image. */
typedef struct {
    const int8_t *corner;
    int32_t rows, columns;
} Cells;

INLINE Cells cells_of(const Window *w, const int8_t *x, int32_t pixel)
{
    int32_t row = pixel / w->output_width * w->row_stride - w->top, top = greatest(row, 0);
    int32_t column = pixel % w->output_width * w->column_stride - w->left, left = greatest(column, 0);
    Cells cells = {
        x + (top * w->width + left) * w->channels,
        least(row + w->rows, w->height) - top,
        least(column + w->columns, w->width) - left,
    };
    return cells;
}

//: max_pool needs=cells flash=372 stack=64
KERNEL void max_pool(const Window *w, const int8_t *x, int8_t *y, int32_t pixels)
{
    int32_t channels = w->channels, row_size = w->width * channels;
    for (int32_t pixel = 0; pixel < pixels; pixel++, y += channels) {
        Cells cells = cells_of(w, x, pixel);
        int32_t c = 0, run = cells.columns * channels, end = cells.rows * row_size;
#if WITH_DSP
        for (; c + 4 <= channels; c += 4) {
            int32_t most = *(const Word *)(cells.corner + c);
            for (int32_t row = c; row < end; row += row_size) {
                for (int32_t i = row; i < row + run; i += channels) {
                    int32_t four = *(const Word *)(cells.corner + i), difference;
                    __asm__("ssub8 %1, %2, %0\n\tsel %0, %2, %0" : "+r"(most), "=&r"(difference) : "r"(four) : "cc");
                }
            }
            *(Word *)(y + c) = most;
        }
#endif
        for (; c < channels; c++) {
            int32_t most = -128;
            for (int32_t row = c; row < end; row += row_size) {
                for (int32_t i = row; i < row + run; i += channels) most = greatest(most, cells.corner[i]);
            }
            y[c] = (int8_t)most;
        }
    }
}

//: average_pool needs=cells flash=264 stack=64
KERNEL void average_pool(const Window *w, const int8_t *x, int8_t *y, int32_t pixels)
{
    int32_t channels = w->channels, row_size = w->width * channels;
    for (int32_t pixel = 0; pixel < pixels; pixel++, y += channels) {
        Cells cells = cells_of(w, x, pixel);
        int32_t count = cells.rows * cells.columns, run = cells.columns * channels, end = cells.rows * row_size;
        for (int32_t c = 0; c < channels; c++) {
            int32_t sum = 0;
            for (int32_t row = c; row < end; row += row_size) {
                for (int32_t i = row; i < row + run; i += channels) sum += cells.corner[i];
            }
            y[c] = (int8_t)((sum > 0 ? sum + count / 2 : sum - count / 2) / count);
        }
    }
}

//: average_channels needs=rescale flash=188 stack=36
typedef struct {
    int32_t values, channels, start, multiplier, shift, zero_point;
} Mean;

KERNEL void average_channels(const Mean *layer, const int8_t *x, int8_t *y)
{
    for (int32_t c = 0; c < layer->channels; c++) {
        int32_t sum = layer->start;
        for (int32_t i = c; i < layer->values; i += layer->channels) sum += x[i];
        y[c] = saturate(rescale(sum, layer->multiplier, layer->shift) + layer->zero_point);
    }
}
