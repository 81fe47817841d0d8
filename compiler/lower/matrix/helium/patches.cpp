// Depthwise convolution, a tile of pixels at a time. As in depthwise.cpp each output is a dot
// product, of a filter and of words that hold several taps of one channel. Here a table lists the
// pixels that go into those words, so a tile may have any shape: two rows of a 3x3 layer share a
// 4x4 patch among four outputs, and a 1-D layer's words run along time.
//
// Scratch holds the words as [word][channel], the offsets of their pixels, and the quads of one
// group of channels. The stream has, for each group: its offsets in the output and in the words,
// its filters between zeros, its rescaling constants, and how far to move for the next one's
// inputs.

#include <algorithm>
#include <map>
#include <set>

#include "compiler/lower/matrix/helium/interleave.h"
#include "compiler/lower/matrix/helium/lowerings.h"
#include "compiler/lower/matrix/helium/patch_layout.h"
#include "compiler/lower/matrix/helium/quad_finish.h"
#include "compiler/machine/compiled.h"

namespace thimble::helium {
namespace {

// As far as a store reaches from the middle of the quads.
constexpr int64_t kMostPatchPixels = 96;
constexpr int64_t kMostPatchProducts = 192;
// An offset that is beyond the input wherever the tile lies, and a limit that keeps it so.
constexpr int32_t kInPadding = INT32_MIN;
constexpr double kMostPatchReach = 1 << 30;
// A single channel's offsets have 16 bits, so that one gather takes eight.
constexpr int64_t kShortInPadding = UINT16_MAX;
// What follows a group in the stream, unless it is a step to other inputs.
constexpr int32_t kSameInputs = -1, kLastGroup = 0;

// A layer, with one shape of tile and one width of staging.
struct PatchPlan {
  PatchPlan(const PlacedConvolution& conv, const QuadFinish& finish, const ChannelGroups& groups,
            const PatchTile& shape, int64_t block)
      : tile(shape),
        element(byte_size(conv.dtype)),
        layout(conv.window, element, shape),
        lanes(block),
        words(ceil_div(std::ssize(layout.inputs) * element, 4)),
        quads(ceil_div(shape.pixels(), 4)),
        table_vectors(ceil_div(words, element * (lanes == 1 ? 2 : 1))),
        offsets_position(round_up(words * pitch(), 16)),
        quads_position(offsets_position + (lanes == 1 ? 0 : 16 * table_vectors)),
        // A patch reaches up to three words past the last.
        scratch_bytes(
            std::max(quads_position + quads * finish.quad_bytes(), (words + 3) * pitch())),
        strips(ceil_div(conv.output_width, shape.columns)),
        tiles(strips * ceil_div(conv.output_height, shape.rows())) {
    const int64_t multiplier = conv.output_channels / conv.input_channels;
    for (const int64_t first : groups.firsts) {
      const bool holds =
          !blocks.empty() && (first + groups.size - 1) / multiplier < blocks.back() + lanes;
      blocks.push_back(
          holds ? blocks.back()
                : std::min(first / multiplier, std::max<int64_t>(conv.input_channels - lanes, 0)));
    }
    block_count = std::ssize(std::set(blocks.begin(), blocks.end()));
  }

  int64_t pitch() const { return 4 * lanes; }

  // In cycles, with what its code and tables are worth. It is rough, but needs no code.
  double cost(const Target& target, const QuadFinish& finish, int64_t group_size) const {
    constexpr int64_t kTileCycles = 110, kBlockCycles = 20, kGroupCycles = 40;
    const int64_t word_cycles = lanes == 1 ? 2 : lanes == 16 ? 18 : element == 1 ? 14 : 9;
    const int64_t tile_cycles = kTileCycles + 5 * (table_vectors + quads) +
                                block_count * (kBlockCycles + words * word_cycles) +
                                std::ssize(blocks) * (kGroupCycles + group_size * layout.cycles() +
                                                      quads * finish.quad_cycles());
    const int64_t bytes =
        4 * layout.instructions() + 16 * std::min<int64_t>(strips, 3) * (table_vectors + quads);
    return static_cast<double>(tiles * tile_cycles) + target.byte_price() * bytes;
  }

  PatchTile tile;
  int64_t element;
  PatchLayout layout;
  int64_t lanes;  // the input channels that are staged together
  int64_t words;  // of each
  int64_t quads;
  int64_t table_vectors;  // of offsets in the input
  int64_t offsets_position;
  int64_t quads_position;
  int64_t scratch_bytes;
  int64_t strips;
  int64_t tiles;
  std::vector<int64_t> blocks;  // for each group, the first channel that is staged
  int64_t block_count = 0;
};

// Sizes up to `most` that cut an extent into nearly equal parts, or into whole quads.
std::set<int64_t> even_cuts(int64_t extent, int64_t most) {
  std::set<int64_t> sizes;
  for (int64_t size = 1; size <= std::min(extent, most); size += size < 4 ? 1 : 4) {
    sizes.insert(size);
    sizes.insert(ceil_div(extent, ceil_div(extent, size + 3)));
  }
  sizes.erase(sizes.upper_bound(most), sizes.end());
  return sizes;
}

std::vector<PatchTile> patch_tiles(const ConvShape& conv) {
  std::vector<PatchTile> tiles;
  // A window of one column has no gaps, however tall its band.
  const int64_t tallest = conv.window.x.size == 1 ? kMostPatchPixels : 4;
  for (const int64_t rows : even_cuts(conv.output_height, tallest)) {
    for (const int64_t columns : even_cuts(conv.output_width, kMostPatchPixels / rows)) {
      const bool stacks = columns == conv.output_width && conv.window.x.size > 1;
      for (int64_t bands = 1; bands * rows * columns <= kMostPatchPixels; ++bands) {
        tiles.push_back({bands, rows, columns});
        if (!stacks || bands * rows >= conv.output_height) break;
      }
    }
  }
  return tiles;
}

// A helium::PatchPass: the tiles of some rows, from side to side.
struct PatchPass {
  Fields fields;
  int64_t rows;
  double cycles;
  double first_cycles;  // that the first of a call takes more
};

class PatchWriter {
 public:
  PatchWriter(const Target& target, const PlacedConvolution& conv, const QuadFinish& finish,
              const ChannelGroups& groups, const PatchPlan& plan)
      : conv_(conv),
        finish_(finish),
        groups_(groups),
        plan_(plan),
        layout_(plan.layout),
        multiplier_(conv.output_channels / conv.input_channels),
        filter_stride_(layout_.filter_span + std::max(layout_.zeros_before, layout_.zeros_after)),
        code_(target, "r7 stream, r9 quads, r11 output", Aliasing::None) {}

  Array pack(const thumb::Filters& filters) const {
    const auto& [y, x] = conv_.window;
    PackedStream stream = conv_.start_stream();
    for (int64_t group = 0; group < std::ssize(groups_.firsts); ++group) {
      const int64_t first = groups_.firsts[group];
      stream.put(static_cast<int32_t>(first * plan_.element));
      stream.put(static_cast<uint8_t>(4 * (first / multiplier_ - plan_.blocks[group])));
      for (int64_t i = 0; i < layout_.zeros_before; ++i) stream.put(int8_t{0});
      for (const thumb::Filter& filter : std::span(filters.channels).subspan(first, groups_.size)) {
        for (int64_t i = 0; i < filter_stride_; ++i) {
          const int64_t ky = i % layout_.height;
          const int64_t kx = i / layout_.height;
          stream.put(ky < y.size && kx < x.size ? filter.weights[ky * x.size + kx] : int8_t{0});
        }
      }
      stream.align(4);
      finish_.pack(stream, group);
      const bool last = group + 1 == std::ssize(groups_.firsts);
      const int64_t step = last ? 0 : plan_.blocks[group + 1] - plan_.blocks[group];
      stream.put(last        ? kLastGroup
                 : step == 0 ? kSameInputs
                             : static_cast<int32_t>(step * plan_.element));
    }
    return stream.array();
  }

  PatchPass pass() {
    const Routine routine = write();
    return {{{"routine", routine}, {"strips", strips()}, {"rows", plan_.tile.rows()}},
            plan_.tile.rows(),
            plan_.strips * (routine.cycles(0) + glue_cycles(code_.target(), 26)) +
                glue_cycles(code_.target(), 22),
            routine.cycles(1) - routine.cycles(0)};
  }

 private:
  int64_t middle() const { return plan_.quads / 2 * finish_.quad_bytes(); }

  // For each strip: its offsets in the input and in the output, and where its table is. A table has
  // the offset of each input, and then of each lane's output.
  Array strips() const {
    const int64_t pixel_bytes = conv_.input_channels * plan_.element;
    std::vector<int32_t> heads;
    std::vector<int32_t> tables;
    std::map<std::vector<int32_t>, int64_t> known;
    for (int64_t strip = 0; strip < plan_.strips; ++strip) {
      // The last one steps back.
      const int64_t first =
          std::min(strip * plan_.tile.columns, conv_.output_width - plan_.tile.columns);
      const int64_t left = conv_.window.x.tap(first, 0);
      const bool is_short = plan_.lanes == 1;
      std::vector<int32_t> own((is_short ? 8 : 4) * plan_.table_vectors,
                               is_short ? kShortInPadding : kInPadding);
      for (size_t i = 0; i < layout_.inputs.size(); ++i) {
        const auto [row, column] = layout_.inputs[i];
        if (left + column >= 0 && left + column < conv_.input_width)
          own[i] = static_cast<int32_t>((row * conv_.input_width + column) * pixel_bytes);
      }
      for (int64_t i = 0; is_short && i < 4 * plan_.table_vectors; ++i)
        own[i] = own[2 * i] | own[2 * i + 1] << 16;
      own.resize(4 * plan_.table_vectors);
      own.resize(own.size() + 4 * plan_.quads);
      for (auto lane = own.rbegin(); const auto [row, column] : layout_.outputs)
        *lane++ = static_cast<int32_t>(row * conv_.row_stride + column * conv_.pixel_stride);
      const auto [entry, is_new] = known.try_emplace(own, 3 * plan_.strips + std::ssize(tables));
      if (is_new) tables.insert(tables.end(), own.begin(), own.end());
      for (const int64_t word : {left * pixel_bytes, first * conv_.pixel_stride, entry->second})
        heads.push_back(static_cast<int32_t>(word));
    }
    heads.insert(heads.end(), tables.begin(), tables.end());
    return table(heads);
  }

  Routine write() {
    locate();
    const auto groups = static_cast<double>(groups_.firsts.size());
    code_.loop_while(ne, plan_.block_count, [&] {
      if (plan_.lanes > 1) stage();
      code_.loop_while(lt, groups / plan_.block_count, [&] {
        multiply();
        code_.fence();
        code_.add(r9, -middle() - (groups_.size > 1 ? 16 * groups_.size : 0));
        finish_.write(code_, table_,
                      [&](const Code::Body& body) { code_.overlap(plan_.quads, body); });
        code_ << ldr(r0, r7.then(4)) << cmp(r0, kLastGroup);
      });
    });
    return code_.finish("patches", "helium::Patches");
  }

  // Follows the table, of inputs and then of outputs. Those past the last row get the first's
  // offset. The routine's count is 1 if they are needed, and 0 if the last tile's still hold.
  //
  //   r0 the call   r1 scratch   r2 table   r3 origin   r4 input   r5 its size   r6 padding
  //   r8 the output's size   r0 and r9 where the results go
  void locate() {
    code_ << ldrd(r2, r3, r0[0]) << ldrd(r4, r5, r0[8]) << ldrd(r6, r8, r0[16])
          << ldrd(r11, r7, r0[24]) << strd(r1, r4, scratch_);
    if (conv_.table) code_ << str(r7, table_) << add(r7, r7, kTableBytes);
    code_.add(r9, r1, plan_.quads_position + middle());
    code_ << strd(r9, r11, middle_);
    plan_.lanes == 1 ? gather_channel() : locate_pixels();
    code_ << cmp(r8, 0);
    code_.skip_if(
        eq, [](int64_t fresh) { return 1 - fresh; },
        [&] {
          code_.add(r9, r1, plan_.quads_position);
          code_.repeat(plan_.quads, [&] {
            code_ << vldrw(u32, q0, r2.then(16)) << vcmp(u32, hs, q0, r8)
                  << predicated(vmov(i32, q0, 0)) << vstrw(i32, q0, r9.then(finish_.quad_bytes()));
          });
        });
    code_ << mov(r0, 0) << vidup(u32, q0, r0, 1) << mov(r0, plan_.pitch()) << vmul(i32, q0, q0, r0)
          << vadd(i32, q0, q0, r1) << vstrw(i32, q0, addresses_) << mov(r0, 0);
    code_.fence();
  }

  // Pixels outside the input get the padding's offset.
  void locate_pixels() {
    code_.add(r0, r1, plan_.offsets_position);
    code_.overlap(plan_.table_vectors, [&] {
      code_ << vldrw(u32, q0, r2.then(16)) << vadd(i32, q1, q0, r3) << vcmp(u32, hs, q1, r5)
            << predicated(vdup(i32, q1, r6)) << vstrw(i32, q1, r0.then(16));
    });
  }

  // A single channel needs no transposing. r5 offsets from r3 on lie inside the input.
  void gather_channel() {
    code_ << add(r4, r4, r3) << sub(r5, r5, r3) << rsb(r3, r3, 0) << usat(r5, 16, r5)
          << usat(r3, 16, r3) << sub(r5, r5, r3) << vdup(i16, q4, r5) << mov(r0, r1);
    const int64_t padding = conv_.input_zero_point & 0xFF;
    if (padding != 0) code_ << vmov(i16, q3, padding);
    code_.overlap(plan_.table_vectors, [&] {
      code_ << vldrh(u16, q0, r2.then(16)) << vsub(i16, q1, q0, r3) << vcmp(u16, hi, q4, q1);
      code_ << predicated(vldr(plan_.element)(u16, q2, r4[q0]));
      if (padding != 0) code_ << vpsel(q2, q2, q3);
      code_ << vstr(plan_.element)(i16, q2, r0.then(8 * plan_.element));
    });
  }

  //   r0 the step from the last block, then its first channel   r1 offsets   r2 words
  //   r4-r7 pixels   r8 the stream
  void stage() {
    const Interleaving how{plan_.element, plan_.lanes, conv_.input_channels < plan_.lanes};
    const int64_t pixels = 4 / plan_.element;
    if (how.partial) code_ << mov(r1, conv_.input_channels) << vctp(iN(128 / plan_.lanes), r1);
    code_ << ldr(r1, input_) << ldr(r2, scratch_) << mov(r8, r7) << add(r0, r0, r1)
          << str(r0, input_);
    code_.add(r1, r2, plan_.offsets_position);
    const auto find_pixels = [&] {
      for (int64_t i = 0; i < pixels; i += 2) code_ << ldrd(r4 + i, r5 + i, r1.then(8));
      for (int64_t i = 0; i < pixels; ++i) code_ << add(r4 + i, r4 + i, r0);
    };
    // Each pass finds the next one's pixels among its stores. The last reads on into the quads.
    find_pixels();
    code_.repeat(plan_.words, [&] {
      interleave(code_, how, pixels, 0);
      find_pixels();
    });
    code_ << mov(r7, r8);
    code_.fence();
  }

  // The sums of a group, a channel to a pass. The first pixel takes the very last lane.
  //
  //   q0-q6  filters and patches    q7  a patch's addresses    r0, r2, ... r10  sums
  //   r3  q7's step back to the next channel    r5  another step    r9  the middle quad
  void multiply() {
    constexpr int64_t kHeaderBytes = 5;
    code_ << ldrd(r9, r11, middle_) << ldr(r0, r7[0]) << ldrb(r1, r7[4])
          << vldrw(u32, q7, addresses_) << add(r11, r11, r0) << vadd(i32, q7, q7, r1);
    Cursor stream(code_, r7);
    stream.rebase(kHeaderBytes + layout_.zeros_before);
    int64_t gathered = 0;  // where q7 is
    const auto gather = [&](Vec to, int64_t element) {
      const int64_t position = element * plan_.element / 4 * plan_.pitch();
      const int64_t step = position - std::exchange(gathered, position);
      const bool far = std::abs(step) > kWordReach;
      if (far) code_.set(r5, step);
      if (far) code_ << vadd(i32, q7, q7, r5);
      code_ << vldrw(u32, to, far || step == 0 ? q7[0] : q7[step].moving());
    };
    const auto body = [&] {
      const LaneType type = sN(8 * plan_.element);
      const int64_t count = std::ssize(layout_.outputs);
      const auto sum = [](int64_t output) { return r0 + 2 * (output % PatchLayout::kSums); };
      std::vector<bool> done(count);
      gathered = 0;
      for (const auto& [output, filter, patch, first, last] : layout_.products) {
        if (patch.loads) gather(q0 + patch.slot, patch.position);
        if (filter.loads)
          code_ << vldrb(type, q0 + filter.slot, stream.at(filter.position, kByteReach));
        code_ << (first ? vmlav(type, sum(output), q0 + patch.slot, q0 + filter.slot)
                        : vmlava(type, sum(output), q0 + patch.slot, q0 + filter.slot));
        done[output] = last;
        const int64_t even = output / 2 * 2;
        const int64_t odd = std::min(even + 1, count - 1);
        if (!done[even] || !done[odd]) continue;
        const int64_t lane = 4 * plan_.quads - 2 - even;
        code_ << strd(sum(odd), sum(even),
                      r9[lane / 4 * finish_.quad_bytes() + QuadFinish::sums_position(0) +
                         lane % 4 * 4 - middle()]);
      }
      stream.rebase(filter_stride_);
      if (groups_.size > 1) code_ << vsub(i32, q7, q7, r3) << add(r9, r9, 16);
    };
    if (groups_.size > 1) {
      code_.settle({&stream}, body);
      code_.set(r3, gathered - (multiplier_ == 1 ? 4 : 0));
    }
    code_.overlap(groups_.size, body);
    // Each pass has counted from its own filter, and this from the one after the last.
    const int64_t packed = kHeaderBytes + layout_.zeros_before + groups_.size * filter_stride_;
    stream.move_to(round_up(packed, 4) - packed);
  }

  const PlacedConvolution& conv_;
  const QuadFinish& finish_;
  const ChannelGroups& groups_;
  const PatchPlan& plan_;
  const PatchLayout& layout_;
  int64_t multiplier_;
  int64_t filter_stride_;
  Code code_;
  const Mem scratch_ = code_.slot(), input_ = code_.slot();
  const Mem middle_ = code_.slot(2);     // the middle quad, and the output
  const Mem addresses_ = code_.slot(4);  // of the first channel's first four words
  const Mem table_ = conv_.table ? code_.slot() : Mem{};
};

std::optional<PatchPlan> best_patch_plan(const Layer& layer, const PlacedConvolution& conv,
                                         const QuadFinish& finish, const ChannelGroups& groups) {
  // Below this the tiles get too small to be worth having.
  constexpr int64_t kLeastBudget = 1024;
  const int64_t budget = std::max(layer.scratch_budget * 5 / 4, kLeastBudget);
  std::vector<int64_t> widths = {conv.input_channels == 1 ? 1 : 8};
  if (conv.dtype == DType::Int8 && conv.input_channels > 8) widths.push_back(16);
  std::optional<PatchPlan> best;
  // Two rows share their patches, and a few quads share what a group costs to start.
  const int64_t least_pixels = layer.scratch_budget < kLeastBudget ? 4 : 12;
  const int64_t most_rows = std::max(
      {most_pass_rows(layer, conv), int64_t{2}, ceil_div(least_pixels, conv.output_width)});
  for (const PatchTile& tile : patch_tiles(conv)) {
    if (layer.call_rows > 0 ? layer.call_rows % tile.rows() != 0 : tile.rows() > most_rows)
      continue;
    if (tile.pixels() * conv.window.taps() * byte_size(conv.dtype) > 16 * kMostPatchProducts)
      continue;
    const int64_t reach =
        ((tile.rows() - 1) * conv.window.y.stride + conv.window.y.span()) * conv.input_width +
        tile.columns * conv.window.x.stride + conv.window.x.span();
    if (conv.input_channels == 1 && reach * byte_size(conv.dtype) >= kShortInPadding) continue;
    for (const int64_t lanes : widths) {
      PatchPlan plan(conv, finish, groups, tile, lanes);
      if (plan.scratch_bytes > budget || std::ssize(plan.layout.products) > kMostPatchProducts)
        break;
      if (!best || plan.cost(layer.target, finish, groups.size) <
                       best->cost(layer.target, finish, groups.size))
        best = std::move(plan);
    }
  }
  return best;
}

}  // namespace

Lowering patch_convolution(const Layer& layer, const PlacedConvolution& conv, int) {
  if (!conv.is_depthwise()) return Refusal{"needs a group for each input channel"};
  // Where RAM is short a layer is streamed, and only long depthwise filters still gain from tiles.
  constexpr int64_t kSmallWindow = 16;
  if (layer.scratch_budget == 0 && (conv.window.taps() <= kSmallWindow || conv.groups == 1))
    return Refusal{"needs more scratch"};
  const auto& [y, x] = conv.window;
  const int64_t element = byte_size(conv.dtype);
  const int64_t row_bytes = conv.input_width * conv.input_channels * element;
  const int64_t rows = conv.input_height + y.pad_before + y.span() + kMostPatchPixels * y.stride;
  const int64_t columns = conv.input_width + x.pad_before + x.span() + x.stride;
  if (static_cast<double>(rows) * columns * conv.input_channels * element > kMostPatchReach)
    return offsets_too_far();
  const int64_t multiplier = conv.output_channels / conv.input_channels;
  const ChannelGroups groups(conv.output_channels,
                             multiplier == 1 ? conv.output_channels : multiplier);
  const thumb::Filters filters = thumb::filters_of(conv);
  if (conv.groups == 1 && filters.have_four_bits()) return Refusal{"needs weights of 8 bits"};
  const std::optional<QuadFinish> finish = QuadFinish::plan(conv, filters, groups);
  if (!finish) return Refusal{"needs sums that fit in 32 bits, and factors below a half"};
  std::optional<PatchPlan> plan = best_patch_plan(layer, conv, *finish, groups);
  if (!plan) return Refusal{"needs a smaller window"};

  // A call of a row or two, as when the layer is streamed, would waste most of a tall tile. A low
  // one with the same filters takes those.
  constexpr int64_t kLowRows = 4;
  PatchPlan low(conv, *finish, groups,
                {1, std::min(plan->tile.band_rows, kLowRows), plan->tile.columns}, plan->lanes);
  for (const auto zeros : {&PatchLayout::zeros_before, &PatchLayout::zeros_after})
    low.layout.*zeros = plan->layout.*zeros = std::max(low.layout.*zeros, plan->layout.*zeros);
  PatchWriter writer(layer.target, conv, *finish, groups, *plan);
  const PatchPass tall = writer.pass();
  const PatchPass rest = low.tile.rows() == plan->tile.rows()
                             ? tall
                             : PatchWriter(layer.target, conv, *finish, groups, low).pass();
  const auto most_low_rows =
      std::min(static_cast<int64_t>(tall.cycles / rest.cycles) * rest.rows, tall.rows - 1);
  const auto call_cycles = [&](int64_t height) {
    const int64_t left = height % tall.rows;
    const int64_t whole = height / tall.rows + (left > most_low_rows ? 1 : 0);
    const int64_t low_passes = left > most_low_rows ? 0 : ceil_div(left, rest.rows);
    return whole * tall.cycles + low_passes * rest.cycles + (whole > 0 ? tall : rest).first_cycles +
           glue_cycles(layer.target, 30);
  };
  const double cycles = call_cycles(conv.output_height);
  const int64_t call_rows = std::max<int64_t>(layer.call_rows, 1);
  return Kernel{
      .header = "helium/patches.h",
      .params_type = "helium::PatchConv",
      .params = {{"tall", tall.fields},
                 {"low", rest.fields},
                 {"most_low_rows", most_low_rows},
                 {"stream", writer.pack(filters)},
                 {"padding", table(std::vector(conv.input_channels * element,
                                               static_cast<int8_t>(conv.input_zero_point)))},
                 {"strip_count", plan->strips},
                 {"height", conv.input_height},
                 {"span", y.span()},
                 {"stride", y.stride},
                 {"pad", y.pad_before},
                 {"input_row_bytes", row_bytes},
                 {"output_row_bytes", conv.row_stride}},
      .scratch_bytes = std::max(plan->scratch_bytes, low.scratch_bytes),
      .rows_per_pass = tall.rows,
      .cycles = cycles,
      .cycles_per_call = call_cycles(call_rows) - cycles * call_rows / conv.output_height,
  };
}

}  // namespace thimble::helium
