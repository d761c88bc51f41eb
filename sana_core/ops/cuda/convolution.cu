// The passes that follow cuDNN's convolutions, and the feed-forward's depthwise one.
#include "values.cuh"

extern "C" __global__ void activate(
    Stored* x, const Stored* bias, const Stored* residual, unsigned eighths, int channels, int rectifies) {
  await_inputs();
  unsigned eighth = blockIdx.x * blockDim.x + threadIdx.x;
  if (eighth >= eighths) return;
  Offset at = (Offset)eighth * 8;
  auto total = load<8>(x + at), added = load<8>(residual + at, residual);
  auto shift = load<8>(bias + eighth % (channels / 8) * 8);
  for (int i = 0; i < 8; i++) {
    total[i] += shift[i] + added[i];
    total[i] = rectifies ? relu(total[i]) : silu(total[i]);
  }
  store(x + at, total);
}

// The grid's x runs over the input's lines, and its y along a line.
extern "C" __global__ void upsample_shuffle(
    const Stored* phases, const Stored* bias, Stored* out, int height, int width, int channels, int stagger) {
  await_inputs();
  int along = (blockIdx.y * blockDim.x + threadIdx.x) * 8, column = along / channels, channel = along % channels;
  if (column >= width) return;
  Offset line = blockIdx.x, spaced_line = line + blockIdx.x / height * stagger;
  Values<8> totals[4];
  for (int phase = 0; phase < 4; phase++) {
    Offset cell = (spaced_line + phase / 2 * stagger) * (width + stagger) + column + phase % 2 * stagger;
    totals[phase] = load<8>(phases + (cell * 4 + phase) * channels + channel);
    auto shift = load<8>(bias + phase * channels + channel);
    for (int i = 0; i < 8; i++) totals[phase][i] += shift[i];
  }
  for (int phase = 0; phase < 4; phase++)
    store(out + ((2 * line + phase / 2) * 2 * width + 2 * column + phase % 2) * channels + channel, totals[phase]);
}

constexpr int COLUMNS = 4, CHANNELS = 2;  // of one thread's strip

// This is one half of the channels, the values or the gates. It sees each row once, with its taps in registers.
struct Strip {
  Values<CHANNELS> taps[3][3], bias;
  Values<CHANNELS> finished[COLUMNS], after_two_rows[COLUMNS], after_one_row[COLUMNS];
  Words<Stored, CHANNELS> next_row[COLUMNS + 2];

  Strip(const Stored* all_taps, const Stored* biases, int channels) : bias(load<CHANNELS>(biases)) {
    for (int tap = 0; tap < 9; tap++) taps[tap / 3][tap % 3] = load<CHANNELS>(all_taps + tap * channels);
    for (int column = 0; column < COLUMNS; column++) after_two_rows[column] = after_one_row[column] = bias;
  }

  // This starts to load a row from the column `first` on. It arrives while the row before is worked on.
  void request(const Stored* row, bool is_there, int first, int width, int channels) {
    for (int column = 0; column < COLUMNS + 2; column++)
      next_row[column] = load_words<CHANNELS>(row + column * channels, is_there && unsigned(first + column) < width);
  }

  void take(Values<CHANNELS>* row) {
    for (int column = 0; column < COLUMNS + 2; column++) row[column] = next_row[column].values();
  }

  void add(Values<CHANNELS>* row) {
    for (int i = 0; i < CHANNELS; i++) {
      for (int column = 0; column < COLUMNS + 2; column++) row[column][i] = silu(row[column][i]);
      for (int column = 0; column < COLUMNS; column++) {
        float sums[3] = {bias[i], after_one_row[column][i], after_two_rows[column][i]};
        for (int tap = 0; tap < 9; tap++) sums[tap / 3] += row[column + tap % 3][i] * taps[tap / 3][tap % 3][i];
        after_one_row[column][i] = sums[0], after_two_rows[column][i] = sums[1], finished[column][i] = sums[2];
      }
    }
  }
};

// The grid's x runs over the channels, its y across a picture, and its z down each picture in turn.
extern "C" __global__ void gated_depthwise(
    const Stored* x, const Stored* taps, const Stored* bias, Stored* out, int height, int width, int half, int rows) {
  await_inputs();
  int channel = (blockIdx.x * blockDim.x + threadIdx.x) * CHANNELS, strips_down = (height + rows - 1) / rows;
  if (channel >= half) return;
  int left = blockIdx.y * COLUMNS, top = blockIdx.z % strips_down * rows, bottom = min(top + rows, height);
  Offset cell = ((Offset)(blockIdx.z / strips_down) * height + top - 1) * width + left;
  x += (cell - 1) * 2 * half + channel, out += (cell - width) * half + channel;
  Strip value(taps + channel, bias + channel, 2 * half), gate(taps + half + channel, bias + half + channel, 2 * half);
  value.request(x, top > 0, left - 1, width, 2 * half);
  gate.request(x + half, top > 0, left - 1, width, 2 * half);
  for (int row = top - 1; row <= bottom; row++, out += width * half) {
    Values<CHANNELS> values[COLUMNS + 2], gates[COLUMNS + 2];
    value.take(values), gate.take(gates);
    x += width * 2 * half;
    value.request(x, row < min(bottom, height - 1), left - 1, width, 2 * half);
    gate.request(x + half, row < min(bottom, height - 1), left - 1, width, 2 * half);
    value.add(values), gate.add(gates);
    for (int column = 0; column < COLUMNS; column++) {
      for (int i = 0; i < CHANNELS; i++) value.finished[column][i] *= silu(gate.finished[column][i]);
      if (row > top && left + column < width) store(out + column * half, value.finished[column]);
    }
  }
}
