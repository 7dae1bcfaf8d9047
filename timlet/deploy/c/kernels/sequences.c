//: find_padding needs=floats flash=68 stack=8
/* A step is real unless all its channels have this value. */
KERNEL void find_padding(const float *x, float value, uint8_t *is_real, int32_t steps, int32_t channels)
{
    for (int32_t t = 0; t < steps; t++) {
        is_real[t] = 0;
        for (int32_t c = 0; c < channels; c++) is_real[t] |= *x++ != value;
    }
}

//: zero_padding flash=80 stack=12
KERNEL void zero_padding(const uint8_t *is_real, const float *x, float *y, int32_t steps, int32_t channels)
{
    for (int32_t i = 0; i < steps * channels; i++) y[i] = is_real[i / channels] ? x[i] : 0;
}

//: max_of_real_steps needs=floats flash=140 stack=20
KERNEL void max_of_real_steps(const uint8_t *is_real, const float *x, float *y, int32_t steps, int32_t channels)
{
    for (int32_t c = 0; c < channels; c++) {
        float most = -infinite();
        for (int32_t t = 0; t < steps; t++) {
            float value = x[t * channels + c];
            if (is_real[t] && (value > most || value != value)) most = value;
        }
        y[c] = most == -infinite() ? 0 : most;
    }
}

//: mean_of_real_steps needs=floats,double_sums flash=180 stack=64
KERNEL void mean_of_real_steps(const uint8_t *is_real, const float *x, float *y, int32_t steps, int32_t channels)
{
    for (int32_t c = 0; c < channels; c++) {
        double total = 0;
        int32_t count = 0;
        for (int32_t t = 0; t < steps; t++) {
            if (is_real[t]) total += (double)x[t * channels + c], count++;
        }
        y[c] = (float)total / (float)greatest(count, 1);
    }
}

//: recurrence needs=matrix,exponential_less_one
/* One direction of a recurrent layer. Its `state` is the hidden values, and then an LSTM's cell. */
typedef struct {
    Matrix input, recurrent, candidate; /* the last is for a GRU whose reset comes first */
    int32_t units, is_relu, is_reversed, holds_output;
    int32_t stride; /* of the output, from step to step. It is 0 if only the last is wanted. */
} Recurrence;

/* It takes a step, from the products of the input and of the state. */
typedef void Cell(const Recurrence *layer, float *sums, float *recalled, float *state);

INLINE float gate_of(float x) { return 1 / (exponential_less_one(0 - x) + 2); }

INLINE float activation_of(const Recurrence *layer, float x)
{
    if (layer->is_relu) return x <= 0 ? 0 : x;
    float grown = exponential_less_one(x + x);
    return grown / (grown + 2);
}

//: rnn_cell needs=recurrence flash=120 stack=32
KERNEL void rnn_cell(const Recurrence *layer, float *sums, float *recalled, float *state)
{
    for (int32_t i = 0; i < layer->units; i++) state[i] = activation_of(layer, sums[i] + recalled[i]);
}

//: lstm_cell needs=recurrence flash=280 stack=64
KERNEL void lstm_cell(const Recurrence *layer, float *sums, float *recalled, float *state)
{
    int32_t units = layer->units;
    for (int32_t i = 0; i < 4 * units; i++) sums[i] += recalled[i];
    for (int32_t i = 0; i < units; i++) {
        float entering = gate_of(sums[i]) * activation_of(layer, sums[2 * units + i]);
        state[units + i] = multiply_add(gate_of(sums[units + i]), state[units + i], entering);
        state[i] = gate_of(sums[3 * units + i]) * activation_of(layer, state[units + i]);
    }
}

//: gru needs=recurrence
/* The update gate and the reset gate take the place of their sums. */
INLINE void open_gates(int32_t units, float *sums, const float *recalled)
{
    for (int32_t i = 0; i < 2 * units; i++) sums[i] = gate_of(sums[i] + recalled[i]);
}

INLINE void take_candidate(const Recurrence *layer, const float *sums, const float *recalled, float *state)
{
    int32_t units = layer->units;
    const float *update = sums, *reset = sums + units;
    for (int32_t i = 0; i < units; i++) {
        float candidate = activation_of(layer, multiply_add(reset[i], recalled[2 * units + i], sums[2 * units + i]));
        state[i] = multiply_add(update[i], state[i] - candidate, candidate);
    }
}

//: gru_cell needs=gru flash=212 stack=64
KERNEL void gru_cell(const Recurrence *layer, float *sums, float *recalled, float *state)
{
    open_gates(layer->units, sums, recalled);
    take_candidate(layer, sums, recalled, state);
}

//: gru_reset_first_cell needs=gru,multiply_matrix flash=276 stack=64
KERNEL void gru_reset_first_cell(const Recurrence *layer, float *sums, float *recalled, float *state)
{
    float *reset = sums + layer->units;
    open_gates(layer->units, sums, recalled);
    for (int32_t i = 0; i < layer->units; i++) recalled[i] = reset[i] * state[i], reset[i] = 1;
    multiply_matrix(&layer->candidate, recalled, recalled + 2 * layer->units);
    take_candidate(layer, sums, recalled, state);
}

//: recur needs=recurrence,multiply_matrix flash=232 stack=64
/* `is_real` may be null. A padded step leaves the state as it is. */
KERNEL void recur(const Recurrence *layer, Cell *cell, const uint8_t *is_real, const float *x, float *y, int32_t steps,
                  void *state, void *scratch)
{
    float *hidden = floats_at(state), *sums = floats_at(scratch), *recalled = sums + layer->input.columns;
    for (int32_t n = 0; n < steps; n++) {
        int32_t t = layer->is_reversed ? steps - 1 - n : n, counts = !is_real || is_real[t];
        if (counts) {
            multiply_matrix(&layer->input, x + t * layer->input.terms, sums);
            multiply_matrix(&layer->recurrent, hidden, recalled);
            cell(layer, sums, recalled, hidden);
        }
        int shows = counts || layer->holds_output || !layer->stride;
        for (int32_t i = 0; i < layer->units; i++) y[t * layer->stride + i] = shows ? hidden[i] : 0;
    }
}

//: attend needs=multiply_matrix,exponential,sum_in_chains flash=580 stack=112
typedef struct {
    Matrix query, key_and_value, output;
    int32_t steps, size, is_causal; /* `size` is a head's */
    float scale;
} Attention;

/* A query's share of each of the first keys, which lie `stride` apart. */
INLINE void share_out(const Attention *layer, const uint8_t *is_real, const float *query, const float *keys,
                      int32_t stride, float *shares, int32_t seen)
{
    float top = -3e38f;
    for (int32_t k = 0; k < seen; k++) {
        float score = 0;
        for (int32_t i = 0; i < layer->size; i++) score = multiply_add(query[i], keys[k * stride + i], score);
        shares[k] = !is_real || is_real[k] ? score : -infinite();
        top = shares[k] > top ? shares[k] : top;
    }
    for (int32_t k = 0; k < seen; k++) shares[k] = exponential((shares[k] - top) * layer->scale);
    float total = sum_in_chains(shares, seen, 0), factor = total != 0 ? 1 / total : 0;
    for (int32_t k = 0; k < seen; k++) shares[k] *= factor;
}

/* It holds every step's key and value, and one step's query, which each head's result replaces. */
KERNEL void attend(const Attention *layer, const uint8_t *is_real, const float *x, float *y, void *scratch)
{
    int32_t steps = layer->steps, channels = layer->query.terms, inner = layer->query.columns, stride = 2 * inner;
    float *keys = floats_at(scratch), *values = keys + inner, *query = keys + steps * stride, *shares = query + inner;
    for (int32_t t = 0; t < steps; t++) multiply_matrix(&layer->key_and_value, x + t * channels, keys + t * stride);
    for (int32_t t = 0; t < steps; t++) {
        int32_t seen = layer->is_causal ? t + 1 : steps;
        multiply_matrix(&layer->query, x + t * channels, query);
        for (int32_t head = 0; head < inner; head += layer->size) {
            share_out(layer, is_real, query + head, keys + head, stride, shares, seen);
            for (int32_t i = head; i < head + layer->size; i++) {
                float sum = 0;
                for (int32_t k = 0; k < seen; k++) sum = multiply_add(shares[k], values[k * stride + i], sum);
                query[i] = sum;
            }
        }
        multiply_matrix(&layer->output, query, y + t * channels);
    }
}

//: next_row needs=copy flash=56 stack=24
/* Where a stream's next row goes. A full window first lets go of `hop` rows, and past its length those are skipped. */
KERNEL void *next_row(void *window, int32_t *held, int32_t length, int32_t hop, int32_t row_bytes)
{
    int8_t *rows = (int8_t *)window;
    if (*held == length && (*held -= hop) > 0) copy(rows + hop * row_bytes, rows, *held * row_bytes);
    return rows + greatest((*held)++, 0) * row_bytes;
}
