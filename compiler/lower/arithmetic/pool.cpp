#include "compiler/lower/arithmetic/floats/real.h"
#include "compiler/lower/arithmetic/lanes/columns.h"
#include "compiler/lower/arithmetic/reduction.h"
#include "compiler/ops/adaptive_pool2d.h"

namespace thimble::arithmetic {
namespace {

// Either kind of pool as a Pool2d: an adaptive one has the window of its largest bin.
struct Pooling {
  Pool2d op;
  std::string bins = "WindowBins";
  Fields shape;
  std::array<std::vector<int64_t>, 2> inside;  // the taps of each position, down and across

  explicit Pooling(const Layer& layer) {
    const auto* adaptive = layer.node.as<AdaptivePool2d>();
    if (adaptive) {
      op.kind = adaptive->kind;
      bins = "AdaptiveBins";
    } else {
      op = layer.op<Pool2d>();
    }
    for (const int axis : {1, 2}) {
      const int64_t input = layer.input().shape[axis];
      const int64_t output = layer.output().shape[axis];
      WindowAxis& window = axis == 1 ? op.window.y : op.window.x;
      Fields fields{{"input", input}, {"output", output}};
      if (adaptive) {
        std::vector<int32_t> ranges;
        for (int64_t i = 0; i < output; ++i) {
          const RowRange bin = AdaptivePool2d::bin(i, input, output);
          ranges.insert(ranges.end(),
                        {static_cast<int32_t>(bin.begin), static_cast<int32_t>(bin.size())});
          inside[axis - 1].push_back(bin.size());
          window.size = std::max(window.size, bin.size());
        }
        fields.push_back({"ranges", table(ranges)});
      } else {
        inside[axis - 1] = taps_inside(window, input, output);
        const int64_t counted_end = input + window.pad_after - op.overhang[axis - 1];
        fields = axis_fields(window, input, output);
        fields.push_back({"counted_end", op.count_padding ? counted_end : 0});
      }
      shape.push_back({axis == 1 ? "y" : "x", fields});
    }
    shape.push_back({"channels", layer.input().shape[3]});
  }

  bool averages() const { return op.kind == Pool2d::Kind::Average; }
  int64_t largest_count() const { return std::max(op.window.taps(), op.divisor.value_or(0)); }
  int64_t taps(int axis) const { return sum_of(inside.at(axis)); }
  double patch_cycles(const Layer& layer, int64_t pixels) const {
    return cycles_of(layer, pixels, cost::kPatch) +
           cycles_of(layer, averages() ? pixels : 0, cost::kAveraging);
  }

  Fields averaging(const TensorType& input) const {
    return {{"fixed_divisor", op.divisor.value_or(0)}, {"zero_point", zero_point_or_zero(input)}};
  }
  void store_floats(Lanes& code, Lane total, Real share) const {
    Reals f{code};
    f.store(1, f.clamp(averages() ? f.multiply(Real(total), share) : Real(total), op.clamp));
  }
};

Lowering lower_portable_pool(const Layer& layer) {
  const Pooling pool(layer);
  const TensorType& input = layer.input();
  Policy pixel;
  if (input.is_float()) {
    pixel = {pool.averages() ? "FloatAveragePixel" : "MaxPixel<float>",
             {{"lowest", pool.op.clamp.min}, {"highest", pool.op.clamp.max}}};
  } else {
    if (const auto refusal = overflow_of(input, pool.averages() ? pool.largest_count() : 1))
      return *refusal;
    const CodeRange clamp = pool.op.clamp.codes(layer.output());
    const bool multiplies = averages_by_product(input, pool.largest_count());
    pixel = {pool.averages() ? fmt::format("AveragePixel<{}>", multiplies) : "MaxPixel<int32_t>",
             {{"lowest", clamp.lowest}, {"highest", clamp.highest}}};
  }
  if (pool.averages())
    pixel.fields.insert(pixel.fields.begin(), {"averaging", pool.averaging(input)});
  const Shape& out = layer.output().shape;
  const int64_t all = out[0] * out[3];
  const Operations& term = input.is_float() ? cost::kFloatTerm : cost::kPoolTerm;
  return Kernel{
      .header = "scalar/pool.h",
      .function = "scalar::pool",
      .params_type =
          fmt::format("scalar::Pool<thimble::scalar::{}, {}>", pool.bins, pixel.qualified()),
      .params = {{"shape", pool.shape}, {"pixel", pixel.fields}},
      .rows = RowMode::Output,
      .per_image = true,
      .rows_per_pass = 1,
      .cycles =
          cycles_of(layer, all * pool.taps(0) * pool.taps(1), term) +
          cycles_of(layer, all * pool.taps(0) * out[2], cost::kWindowRow) +
          for_each_output(layer, pool.averages() ? cost::kPooledAverage : cost::kPooledMaximum) +
          pool.patch_cycles(layer, out[0] * out[1] * out[2]),
  };
}

// The positions along an axis, in stretches whose windows meet the input alike.
struct PoolStretches {
  struct Kind {
    int64_t taps, counted;  // by an average
    bool operator==(const Kind&) const = default;
  };
  struct Stretch {
    int64_t begin, end;
    int64_t skipped;  // from a position times the stride to its first tap inside the input
    int64_t kind;
  };
  int64_t stride = 0;
  std::vector<Kind> kinds;
  std::vector<Stretch> stretches;

  PoolStretches(const Layer& layer, const Pooling& pool, int axis) {
    const WindowAxis& window = axis == 0 ? pool.op.window.y : pool.op.window.x;
    const int64_t input = layer.input().shape[1 + axis];
    const int64_t counted_end = input + window.pad_after - pool.op.overhang[axis];
    const bool adaptive = layer.node.as<AdaptivePool2d>() != nullptr;
    stride = adaptive ? 0 : window.stride;
    for (int64_t at = 0; const int64_t taps : pool.inside[axis]) {
      const bool counts_padding = pool.averages() && pool.op.count_padding && !adaptive;
      const Kind kind{taps, counts_padding ? taps_before(window, at, counted_end) : taps};
      const int64_t index = std::ranges::find(kinds, kind) - kinds.begin();
      if (index == std::ssize(kinds)) kinds.push_back(kind);
      const int64_t skipped =
          adaptive ? AdaptivePool2d::bin(at, input, std::ssize(pool.inside[axis])).begin
                   : window.tap(0, taps_before(window, at, 0));
      if (at == 0 || stretches.back().kind != index || stretches.back().skipped != skipped)
        stretches.push_back({at, at, skipped, index});
      stretches.back().end = ++at;
    }
  }

  // How many positions are of that kind, and the most in one stretch.
  std::array<int64_t, 2> positions(int64_t kind) const {
    int64_t all = 0, most = 0;
    for (const Stretch& each : stretches) {
      const int64_t count = each.kind == kind ? each.end - each.begin : 0;
      all += count;
      most = std::max(most, count);
    }
    return {all, most};
  }

  // As lanes::StretchWord lists them.
  Array words(bool from_start, int64_t kind_step) const {
    std::vector<int32_t> all;
    for (const auto& [begin, end, skipped, kind] : stretches) {
      for (const int64_t word : {end, (from_start ? begin * stride : 0) + skipped, kinds[kind].taps,
                                 kinds[kind].counted, kind * kind_step})
        all.push_back(static_cast<int32_t>(word));
    }
    return table(all);
  }
};

// Every tap is written out. A call takes up to `pixels`, of `all` in the layer.
Routine window_loop(const Layer& layer, InstructionSet set, const Pooling& pool,
                    PoolStretches::Kind down, PoolStretches::Kind across, int64_t pixels,
                    int64_t all) {
  const TensorType& input = layer.input();
  const Window& window = pool.op.window;
  const int64_t channels = input.shape[3];
  const int64_t taps = down.taps * across.taps;
  // A stride past the width is never taken, and may not fit an instruction.
  const int64_t stride = std::min(window.x.stride, input.shape[2]) * channels;
  const lanes::LoopShape shape{.type = "Windows",
                               .streams = {{input.dtype, stride}, {input.dtype, channels}},
                               .length = channels,
                               .count = pixels,
                               .lane_bits = pool.averages() ? 32 : lanes::bits_of(input.dtype),
                               .elements = all * channels,
                               .interleaves = is_short_run(channels)};
  return write_loop(layer, set, shape, [&](Lanes& code) {
    const lanes::Operation gathers = pool.averages() ? Add : Maximum;
    Lane total = code.load(0);
    for (int64_t tap = 1; tap < taps; ++tap) {
      const int64_t row = tap / across.taps * window.y.dilation;
      const int64_t pixel = row * input.shape[2] + tap % across.taps * window.x.dilation;
      const Lane x = code.load(0, pixel * channels);
      total = input.is_float() ? code.in_float(gathers, total, x) : code(gathers, total, x);
    }
    const int64_t divisor = pool.op.divisor.value_or(down.counted * across.counted);
    if (input.is_float()) return pool.store_floats(code, total, 1 / static_cast<float>(divisor));
    if (pool.averages()) {
      total = code(Add, total, static_cast<int32_t>((divisor - taps) * input.zero_point()));
      total = code(MultiplyHigh, total, averaging_factor(divisor).mantissa);
    }
    code.clamp_and_store(1, total, pool.op.clamp.codes(layer.output()));
  });
}

// A lanes::WrittenWindows.
Policy written_windows(const Layer& layer, InstructionSet set, const Pooling& pool,
                       const PoolStretches& down, const PoolStretches& across) {
  Fields routines;
  double cycles = 0;
  for (int64_t y = 0; y < std::ssize(down.kinds); ++y) {
    const int64_t rows = layer.input().shape[0] * down.positions(y)[0];
    for (int64_t x = 0; x < std::ssize(across.kinds); ++x) {
      const auto [all, most] = across.positions(x);
      const Routine loop =
          window_loop(layer, set, pool, down.kinds[y], across.kinds[x], most, rows * all);
      routines.push_back({"", loop});
      for (const auto& each : across.stretches)
        cycles += each.kind == x ? rows * loop.cycles(each.end - each.begin) : 0;
    }
  }
  return {fmt::format("WrittenWindows<{}>", routines.size()), {{"routines", routines}}, cycles};
}

// A lanes::TotalledWindows.
Policy totalled_windows(const Layer& layer, InstructionSet set, const Pooling& pool,
                        const lanes::Columns& columns, const PoolStretches& across) {
  const TensorType& input = layer.input();
  const Shape& in = input.shape;
  const Shape& out = layer.output().shape;
  const Routine gather = columns.write(layer.target, set);
  const int bits = pool.averages() ? 32 : lanes::bits_of(columns.totals);
  const lanes::LoopShape shape{"FinishPixel", {{columns.totals}, {input.dtype}}, 2, in[3], 0, bits};
  const Routine finish = write_loop(layer, set, shape, [&](Lanes& code) {
    Lane x = code.load(0);
    if (input.is_float()) {
      Reals f{code};
      return pool.store_floats(code, x, f.multiply(f.of_integer(lanes::argument(3)), 0x1p-31F));
    }
    if (pool.averages())
      x = code(MultiplyHigh, code(Add, x, lanes::argument(2)), lanes::argument(3));
    code.clamp_and_store(1, x, pool.op.clamp.codes(layer.output()));
  });
  const int64_t pixel_bytes = in[3] * byte_size(input.dtype);
  const int64_t pixels = out[0] * out[1] * out[2];
  const int64_t calls = out[0] * pool.taps(0) * out[2];
  const int64_t stretches = out[0] * out[1] * std::ssize(across.stretches);
  return {fmt::format("TotalledWindows<{}>", pool.averages()),
          {{"tap_row", std::min(pool.op.window.y.dilation, in[1]) * in[2] * pixel_bytes},
           {"step", std::min(across.stride, in[2]) * pixel_bytes},
           {"columns", gather},
           {"finish", finish},
           {"averaging", pool.averaging(input)}},
          cycles_of(gather, calls, out[0] * pool.taps(0) * pool.taps(1)) +
              pixels * finish.cycles() + glue_cycles(layer.target, 10 * calls + 16 * pixels) +
              cycles_of(layer, pool.averages() ? stretches : 0, cost::kAveraging)};
}

Lowering lower_tuned_pool(const Layer& layer, InstructionSet set) {
  constexpr int64_t kMostTapsWrittenOut = 16;
  const Pooling pool(layer);
  const Window& window = pool.op.window;
  const TensorType& input = layer.input();
  const Shape& in = input.shape;
  const Shape& out = layer.output().shape;
  // Up to this, a reciprocal in 31 bits is good to 4 parts in a million.
  constexpr int64_t kMostFloats = 8192;
  if (pool.averages() && !(input.is_float() ? pool.largest_count() <= kMostFloats
                                            : averages_by_product(input, pool.largest_count())))
    return Refusal{"averages too many values for one multiplication"};
  if (std::ranges::min(pool.inside[0]) == 0 || std::ranges::min(pool.inside[1]) == 0)
    return Refusal{"has a window that lies wholly in the padding"};
  const PoolStretches down(layer, pool, 0), across(layer, pool, 1);
  const lanes::Columns columns(pool.averages() ? lanes::Total::Sum : lanes::Total::Greatest,
                               input.dtype, window.taps(), in[3],
                               std::min(window.x.dilation, in[2]) * in[3]);
  const bool written_out = !layer.node.as<AdaptivePool2d>() && window.taps() <= kMostTapsWrittenOut;
  const Policy windows = written_out ? written_windows(layer, set, pool, down, across)
                                     : totalled_windows(layer, set, pool, columns, across);
  const int64_t pixel_bytes = in[3] * byte_size(input.dtype);
  const int64_t rows = out[0] * out[1];
  Kernel kernel{.header = "lanes/pool.h",
                .rows = RowMode::Output,
                .per_image = true,
                .rows_per_pass = 1,
                .cycles = windows.cycles};
  if (written_out && pool.taps(0) * pool.taps(1) == out[1] * out[2] * window.taps()) {
    kernel.function = "lanes::whole_pool";
    kernel.params_type = "lanes::WholePool";
    kernel.params = {{"input_stride", std::min(window.y.stride, in[1]) * in[2] * pixel_bytes},
                     {"output_stride", out[2] * pixel_bytes},
                     {"width", out[2]},
                     {"windows", windows.fields}};
    kernel.cycles += cycles_of(layer, rows, cost::kRoutineCall);
    return kernel;
  }
  kernel.function = "lanes::pool";
  kernel.params_type = fmt::format("lanes::Pool<thimble::lanes::{}>", windows.type);
  kernel.params = {{"stride", down.stride},
                   {"pad", window.y.pad_before},
                   {"row_bytes", in[2] * pixel_bytes},
                   {"pixel_bytes", pixel_bytes},
                   {"width", out[2]},
                   {"down", down.words(false, std::ssize(across.kinds))},
                   {"across", across.words(true, 1)},
                   {"windows", windows.fields}};
  if (!written_out) kernel.scratch_bytes = in[3] * byte_size(columns.totals);
  kernel.cycles += glue_cycles(layer.target, 20 + rows * (16 + 18 * std::ssize(across.stretches)));
  return kernel;
}

}  // namespace

KernelList pool_kernels() {
  return with_tuned("pool", {"pool2d", "adaptive_pool2d"}, "any window; int8, int16 or float",
                    lower_portable_pool, "int8 or int16; no window wholly in the padding",
                    lower_tuned_pool, "no window wholly in the padding");
}

}  // namespace thimble::arithmetic
