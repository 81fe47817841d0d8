#include "compiler/lower/matrix/dsp/plane_layout.h"

#include <array>

#include "compiler/lower/matrix/thumb/filters.h"

namespace thimble::dsp {
namespace {

class SplitWriter {
 public:
  SplitWriter(const Target& target, const Convolution& conv, const PlaneLayout& layout)
      : conv_(conv),
        layout_(layout),
        code_(target,
              "r0 input, r1 planes, r2 quads, r3 and r12 counters, r4 minus the zero point in each "
              "half, r5 padding, r6 zero",
              Aliasing::None) {}

  Routine write() {
    const PlaneAxis& across = layout_.across;
    if (bytes() == 1) code_.set(r4, (-conv_.input_zero_point & 0xFFFF) * 0x10001);
    code_.set(r5, thumb::padding_word(conv_));
    code_.set(r6, 0);
    code_.loop_while(ne, groups_of(1), [&] {
      const int64_t stop = std::clamp(across.end(), across.begin(), across.inputs);
      const int64_t start = std::min<int64_t>(-across.begin(), layout_.lines());
      const int64_t real = std::max<int64_t>(stop, 0);
      write_zeros(0, start * layout_.line_words());
      write_repeated(r12, real, layout_.line_words() > 2 ? 1 : 2, 0, across.input_step,
                     start * layout_.line_step(), layout_.line_step(),
                     [&](int64_t from, int64_t to) { write_line(from, to); });
      write_zeros((start + real) * layout_.line_step(),
                  (layout_.lines() - start - real) * layout_.line_words());
      input_.move_to(4 * bytes());
      planes_.move_to(16);
      code_ << subs(r2, r2, 1);
    });
    return code_.finish("split", "dsp::SplitPlanes");
  }

 private:
  // Is given its places in the input and in the planes.
  using Piece = std::function<void(int64_t from, int64_t to)>;

  int64_t bytes() const { return byte_size(conv_.dtype); }

  static Mem reach(Cursor& cursor, int64_t position) {
    if (position < cursor.position() || position - cursor.position() > kMaxOffset - 16)
      cursor.move_to(position);
    return cursor.pointer()[position - cursor.position()];
  }

  // `count` pieces, as a loop of `body` at a time if that makes two passes.
  void write_repeated(Reg counter, int64_t count, int64_t body, int64_t from, int64_t from_step,
                      int64_t to, int64_t to_step, const Piece& piece) {
    const int64_t passes = count < 2 * body ? 0 : count / body;
    if (passes > 0) {
      const int64_t input = input_.position(), planes = planes_.position();
      code_.count_down(counter, passes, [&] {
        for (int64_t i = 0; i < body; ++i) piece(from + i * from_step, to + i * to_step);
        input_.move_to(input + body * from_step);
        planes_.move_to(planes + body * to_step);
      });
      input_.rebase((1 - passes) * body * from_step);
      planes_.rebase((1 - passes) * body * to_step);
    }
    for (int64_t i = passes * body; i < count; ++i) piece(from + i * from_step, to + i * to_step);
  }

  void write_zeros(int64_t at, int64_t words) {
    write_repeated(r3, words, 2, 0, 0, at, layout_.word_step(), [&](int64_t, int64_t to) {
      const Mem first = reach(planes_, to);
      for (int64_t c = 0; c < 4; ++c) code_ << str(r6, first + 4 * c);
    });
  }

  void write_line(int64_t from, int64_t to) {
    const PlaneAxis& along = layout_.along;
    const auto is_real = [&](int64_t input) { return input >= 0 && input < along.inputs; };
    for (int64_t word = 0; word < layout_.line_words();) {
      const int64_t input = along.begin() + 2 * word;
      const std::array real{is_real(input), is_real(input + 1)};
      int64_t count = 1;
      while (word + count < layout_.line_words() &&
             real == std::array{is_real(input + 2 * count), is_real(input + 2 * count + 1)})
        ++count;
      const int64_t at = to + word * layout_.word_step();
      if (real[0] || real[1]) {
        write_repeated(r3, count, count <= 5 ? count : 3, from + input * along.input_step,
                       2 * along.input_step, at, layout_.word_step(),
                       [&](int64_t pixel, int64_t place) { write_word(pixel, place, real); });
      } else {
        write_zeros(at, count);
      }
      word += count;
    }
  }

  // Of four channels. A pixel that is not `real` is padding.
  void write_word(int64_t from, int64_t to, std::array<bool, 2> real) {
    for (int64_t part = 0; part < bytes(); ++part) {
      std::array pixels{r5, r5};
      for (const int64_t i : {0, 1}) {
        const int64_t at = from + i * layout_.along.input_step + 4 * part;
        if (real[i]) pixels[i] = code_.load(reach(input_, at));
      }
      const std::array pairs{code_.fresh(), code_.fresh()};
      code_ << pkhbt(pairs[0], pixels[0], pixels[1].lsl(16))
            << pkhtb(pairs[1], pixels[1], pixels[0].asr(16));
      const Mem first = reach(planes_, to);
      for (const int64_t i : {0, 1}) {
        if (bytes() == 2) code_ << str(pairs[i], first + 8 * part + 4 * i);
        for (int64_t c = 0; bytes() == 1 && c < 2; ++c) {
          const Reg wide = code_.fresh();
          code_ << sxtab16(wide, r4, pairs[i].ror(8 * c)) << str(wide, first + 8 * i + 4 * c);
        }
      }
    }
  }

  const Convolution& conv_;
  const PlaneLayout& layout_;
  Code code_;
  Cursor input_{code_, r0}, planes_{code_, r1};
};

}  // namespace

std::vector<GroupRun> PlaneAxis::runs(int64_t size, int64_t most) const {
  const auto is_inside = [&](int64_t first, int64_t count) {
    return stores(window.tap(first, 0)) && stores(window.tap(first + count - 1, window.size - 1));
  };
  std::vector<GroupRun> result;
  for (int64_t first = 0; first < outputs;) {
    const int64_t count = outputs - first <= most ? outputs - first : size;
    if (!result.empty() && result.back().size == count && is_inside(first - count, 2 * count)) {
      ++result.back().repeats;
    } else {
      result.push_back({first, count});
    }
    first += count;
  }
  return result;
}

Routine write_split(const Target& target, const Convolution& conv, const PlaneLayout& layout) {
  return SplitWriter(target, conv, layout).write();
}

}  // namespace thimble::dsp
