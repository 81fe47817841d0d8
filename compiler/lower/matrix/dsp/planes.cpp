// Fits device/dsp/planes.h to a layer.
//
// The sums of a group of up to eight outputs stay in registers while the window passes. Each word
// of inputs meets a pair of taps in one `smlad` for each output that sees both of its halves.
//
// The stream holds, for each channel: its bias, the pairs of taps of each line of the window, and
// its rescaling constants.

#include <algorithm>
#include <array>
#include <map>

#include "compiler/lower/matrix/dsp/plane_layout.h"
#include "compiler/lower/matrix/dsp/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/machine/compiled.h"

namespace thimble::dsp {
namespace {

constexpr int64_t kMostSums = 8;

class PlanesWriter {
 public:
  // `tap_steps` lead to the next tap of a filter along a line, and across.
  PlanesWriter(const Target& target, const PlaneLayout& layout, const Rescale& rescale,
               std::array<int64_t, 2> tap_steps)
      : layout_(layout),
        rescale_(rescale),
        tap_steps_(tap_steps),
        code_(target, "r0 weights, r1 planes; on the stack, where the output is for an r1 of 0",
              Aliasing::None) {
    const WindowAxis& window = layout.along.window;
    // At an even stride every output pairs the same taps.
    const bool even = window.stride % 2 == 0;
    const int64_t first = even ? -((layout.along.begin() - window.tap(0, 0)) % 2) : 0;
    for (int64_t k = first; k < std::max<int64_t>(window.size - (even ? 0 : 1), 1);
         k += even ? 2 : 1)
      pairs_.push_back(k);
  }

  int64_t channel_bytes() const { return constants_offset() + rescale_.packed_bytes(1); }

  Array pack(const thumb::Filters& filters, int32_t input_zero_point) const {
    PackedStream stream;
    for (int64_t c = 0; c < std::ssize(filters.channels); ++c) {
      const std::vector<int8_t>& weights = filters.channels[c].weights;
      uint32_t bias = rescale_.bias(c);
      for (const int8_t weight : weights) bias += input_zero_point * weight;
      stream.put(bias);
      for (int64_t line = 0; line < layout_.across.window.size; ++line) {
        // A word holds two pairs, as `sxtb16` takes them apart.
        for (int64_t byte = 0; byte < 4 * line_words(); ++byte) {
          const size_t pair = byte / 4 * 2 + byte % 2;
          const int64_t k = pair < pairs_.size() ? pairs_[pair] + byte / 2 % 2 : -1;
          const bool is_tap = k >= 0 && k < layout_.along.window.size;
          stream.put(is_tap ? weights[k * tap_steps_[0] + line * tap_steps_[1]] : int8_t{0});
        }
      }
      rescale_.pack(stream, c, 1);
    }
    return stream.array();
  }

  // Fails if the registers do not suffice.
  std::optional<Routine> write(const std::vector<GroupRun>& along,
                               const std::vector<GroupRun>& across) {
    const Reg stop = code_.fresh();
    code_ << mla(stop, r3, code_.constant(channel_bytes()), r0) << str(stop, weights_stop_)
          << str(r0, weights_);
    code_.add(r1, corner_offset(at_));
    code_ << str(r1, planes_) << sub(r2, r2, r1.lsr(output_shift())) << str(r2, output_);
    for (const GroupRun& lines : across) {
      write_run(lines_left_, {lines.first, 0}, lines, 0, [&] {
        for (const GroupRun& pixels : along) {
          write_run(groups_left_, {lines.first, pixels.first}, pixels, 1,
                    [&] { write_group(lines, pixels); });
        }
      });
    }
    return code_.try_finish("convolve_planes", "dsp::ConvolvePlanes");
  }

 private:
  // An output's line, and its place in it.
  using Place = std::array<int64_t, 2>;

  int64_t line_words() const { return ceil_div(std::ssize(pairs_), 2); }
  int64_t constants_offset() const { return 4 * (1 + layout_.across.window.size * line_words()); }
  // A channel is a word on in the planes, and an element on in the output.
  int output_shift() const { return rescale_.element_bytes() == 1 ? 2 : 1; }

  // The word that holds an input.
  int64_t word_of(int64_t input) const { return (input - layout_.along.begin()) >> 1; }
  int64_t planes_offset(int64_t line, int64_t word) const {
    return (line - layout_.across.begin()) * layout_.line_step() + word * layout_.word_step();
  }
  int64_t corner_offset(Place place) const {
    return planes_offset(layout_.across.window.tap(place[0], 0),
                         word_of(layout_.along.window.tap(place[1], 0)));
  }
  int64_t output_offset(Place place) const {
    return place[0] * layout_.across.output_step + place[1] * layout_.along.output_step;
  }

  void move_to(Place place) {
    if (place == at_) return;
    const int64_t step = corner_offset(place) - corner_offset(at_);
    const Reg planes = code_.load(planes_), output = code_.load(output_);
    code_.add(planes, step);
    code_.add(output, output_offset(place) - output_offset(at_) - (step >> output_shift()));
    code_ << str(planes, planes_) << str(output, output_);
    at_ = place;
  }

  // The groups of a run along an axis of Place. `write` writes the first.
  void write_run(const Mem& counter, Place start, const GroupRun& run, size_t axis,
                 const Code::Body& write) {
    move_to(start);
    if (run.repeats == 1) return write();
    code_.count_down(counter, run.repeats, [&] {
      write();
      start[axis] += run.size;
      move_to(start);
    });
    at_[axis] += (run.repeats - 1) * run.size;
  }

  // All channels of a group.
  void write_group(const GroupRun& lines, const GroupRun& pixels) {
    code_ << ldr(r0, weights_) << ldr(r1, planes_);
    code_.loop_while(ne, groups_of(1), [&] {
      std::vector<Reg> sums(lines.size * pixels.size);
      const Reg bias = code_.load(r0[0]);
      for (int64_t tap = 0; tap < layout_.across.window.size; ++tap) {
        for (int64_t word = 0; word < line_words(); ++word)
          write_products(lines, pixels, tap, word, bias, sums);
      }
      for (Reg& sum : sums) {
        if (!sum) code_ << mov(sum = code_.fresh(), code_.load(r0[0]));
        rescale_.align(code_, sum, 0);
      }
      rescale_.finish(code_, sums, rescale_.load(code_, r0, constants_offset(), 0, 1, {}));
      rescale_.look_up(code_, sums, Code::argument(4));
      const Reg first = code_.load(output_);
      code_ << add(first, first, r1.lsr(output_shift()));
      std::map<int64_t, Reg> outputs;
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        outputs[output_offset({i / pixels.size, i % pixels.size})] = sums[i];
      LongBuffer output(code_, first);
      for (const auto& [offset, sum] : outputs)
        code_ << store_sized(rescale_.element_bytes())(sum, output[offset]);
      code_.add(r0, channel_bytes());
      code_ << add(r1, r1, 4) << cmp(r0, code_.load(weights_stop_));
    });
  }

  // Those with one word of weights, from one line of the window.
  void write_products(const GroupRun& lines, const GroupRun& pixels, int64_t tap, int64_t word,
                      Reg bias, std::vector<Reg>& sums) {
    const PlaneAxis& along = layout_.along;
    Reg bytes;
    std::array<Reg, 2> weights;
    const auto pair_of = [&](int64_t index) {
      if (!bytes) bytes = code_.load(r0[4 * (1 + tap * line_words() + word)]);
      if (!weights[index]) code_ << sxtb16(weights[index] = code_.fresh(), bytes.ror(8 * index));
      return weights[index];
    };
    LongBuffer planes(code_, r1);
    for (int64_t i = 0; i < lines.size; ++i) {
      const int64_t line = layout_.across.window.tap(lines.first + i, tap);
      if (!layout_.across.stores(line)) continue;
      const int64_t stop = word_of(along.window.tap(pixels.first + pixels.size, along.window.size));
      for (int64_t at = std::max<int64_t>(word_of(along.window.tap(pixels.first, 0)), 0);
           at < std::min(stop + 1, layout_.line_words()); ++at) {
        Reg inputs;
        for (int64_t p = 0; p < pixels.size; ++p) {
          // The tap that meets the word's lower half, and the pair that has it or its neighbour.
          const int64_t k = along.begin() + 2 * at - along.window.tap(pixels.first + p, 0);
          if (k < -1 || k >= along.window.size) continue;
          const int64_t pair = std::clamp(k, pairs_.front(), pairs_.back());
          const int64_t index = std::ranges::find(pairs_, pair) - pairs_.begin();
          if (index / 2 != word) continue;
          const Reg taps = pair_of(index % 2);
          if (!inputs) inputs = code_.load(planes[planes_offset(line, at) - corner_offset(at_)]);
          Reg& sum = sums[i * pixels.size + p];
          const Reg before = sum ? sum : bias;
          if (!sum) sum = code_.fresh();
          code_ << (k == pair ? smlad : k < pair ? smlatb : smlabt)(sum, inputs, taps, before);
        }
      }
    }
  }

  const PlaneLayout& layout_;
  const Rescale& rescale_;
  std::array<int64_t, 2> tap_steps_;
  std::vector<int64_t> pairs_;  // the first tap of each, which may be -1
  Code code_;
  Place at_{};  // for which the frame has its pointers
  const Mem weights_ = code_.slot(), weights_stop_ = code_.slot(), planes_ = code_.slot(),
            output_ = code_.slot(), lines_left_ = code_.slot(), groups_left_ = code_.slot();
};

// A line is a row, or else a column.
PlaneLayout plane_layout(const Convolution& conv, bool by_columns) {
  const int64_t pixel = conv.input_channels * byte_size(conv.dtype);
  const PlaneAxis x{conv.window.x, conv.input_width, conv.output_width, pixel, pixel};
  const PlaneAxis y{conv.window.y, conv.input_height, conv.output_height, conv.input_width * pixel,
                    conv.output_width * pixel};
  return by_columns ? PlaneLayout{y, x} : PlaneLayout{x, y};
}

}  // namespace

Lowering lower_planes(const Layer& layer) {
  constexpr int64_t kMostTaps = 64, kMostChunk = 32, kMostGroupCodes = 6;
  const ConvShape shape(layer);
  if (!shape.is_depthwise() || shape.output_channels != shape.input_channels ||
      shape.input_channels < 4 || shape.window.taps() > kMostTaps)
    return Refusal{"needs a depthwise layer of 4 channels or more, with up to 64 taps"};
  const bool in_place = layer.input().shape == layer.output().shape;
  // Otherwise the output needs room of its own, where another kernel's would overlap the input.
  const int64_t budget = layer.scratch_budget - (in_place ? 0 : layer.output().bytes());
  if (!layer.scratch_is_spare || budget <= 0) return Refusal{"needs scratch to spare"};
  if (!shape.offsets_fit()) return offsets_too_far();
  const Convolution conv(layer);
  const Target& target = layer.target;
  const thumb::Filters filters = thumb::filters_of(conv);
  const std::optional<Rescale> rescale = Rescale::plan(filters, {0});
  if (!rescale) return Refusal{"needs sums that fit 32 bits"};
  const std::optional<Array> lookup = thumb::lookup_table(conv);
  const int64_t room = budget - (lookup ? lookup->size() : 0);

  const Refusal failure{"needs more scratch, or an axis without dilation"};
  return candidates(layer, 8, failure, [&](int variant) -> std::optional<Kernel> {
    const bool by_columns = (variant & 1) != 0, narrow = (variant & 2) != 0;
    PlaneLayout layout = plane_layout(conv, by_columns);
    PlaneAxis &along = layout.along, &across = layout.across;
    const bool is_square = along.window == across.window && along.inputs == across.inputs;
    if (along.window.span() != along.window.size || (by_columns && is_square) ||
        (narrow && (along.outputs <= kMostSums || along.outputs % kMostSums == 0)))
      return std::nullopt;
    along.bordered = along.outputs > 2 * kMostSums;
    across.bordered = (variant & 4) != 0;
    const int64_t height = std::max<int64_t>(kMostSums / along.outputs, 1);
    if (across.bordered && (!across.window.padded() || across.outputs <= 2 * height))
      return std::nullopt;
    const std::vector<GroupRun> pixels = along.runs(narrow ? 6 : kMostSums, kMostSums);
    const std::vector<GroupRun> lines = across.runs(height, height);
    if (std::ssize(pixels) * std::ssize(lines) > kMostGroupCodes || layout.bytes() > room)
      return std::nullopt;

    const std::array<int64_t, 2> steps{1, conv.window.x.size};
    PlanesWriter writer(target, layout, *rescale, {steps[by_columns], steps[!by_columns]});
    // More channels share the calls and the loops' starts, while the chip caches their weights.
    const machine::Flash& flash = target.chip.flash;
    const int64_t quad_bytes = layout.bytes();
    while (layout.channels + 4 <= std::min(kMostChunk, conv.input_channels) &&
           (layout.channels / 4 + 1) * quad_bytes <= std::min(room, kUsualScratchBudget) &&
           flash.evicted((layout.channels + 4.0) * writer.channel_bytes()) < 0.2)
      layout.channels += 4;
    const std::optional<Routine> convolve = writer.write(pixels, lines);
    if (!convolve) return std::nullopt;
    const Routine split = write_split(target, conv, layout);

    const auto chunk_cycles = [&](int64_t channels) {
      return channels == 0 ? 0
                           : glue_cycles(target, 28) + split.cycles(ceil_div(channels, 4)) +
                                 convolve->cycles(channels);
    };
    const auto count = [](const std::vector<GroupRun>& runs) {
      int64_t total = 0;
      for (const GroupRun& run : runs) total += run.repeats;
      return total;
    };
    const int64_t channels = conv.input_channels, groups = count(pixels) * count(lines);
    const int64_t group_bytes = convolve->bytes / (std::ssize(pixels) * std::ssize(lines));
    const int64_t whole_chunks = channels / layout.channels;
    const Array weights = writer.pack(filters, conv.input_zero_point);
    Kernel kernel{.header = "dsp/planes.h",
                  .function = fmt::format("dsp::planes<{}>", c_type(conv.dtype)),
                  .params_type = "dsp::Planes",
                  .params = {{"weights", weights},
                             {"channel_bytes", writer.channel_bytes()},
                             {"channels", channels},
                             {"chunk_channels", layout.channels},
                             {"split", split},
                             {"convolve", *convolve}},
                  .scratch_bytes = layout.bytes(),
                  .per_image = true,
                  .in_place = in_place,
                  .cycles = glue_cycles(target, 25) + whole_chunks * chunk_cycles(layout.channels) +
                            chunk_cycles(channels % layout.channels),
                  .stalls = ceil_div(channels, layout.channels) *
                                thumb::refetch_stalls(target, split.bytes + convolve->bytes) +
                            groups * channels * thumb::refetch_stalls(target, group_bytes) +
                            (groups - 1) * flash.reading(weights.size()) *
                                flash.evicted(layout.channels * writer.channel_bytes())};
    thumb::add_lookup(kernel, target, lookup);
    return for_all_images(layer, std::move(kernel));
  });
}

}  // namespace thimble::dsp
