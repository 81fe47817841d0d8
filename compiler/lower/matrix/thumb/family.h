#pragma once

// The matrix kernels of cores without vectors share their outer loops. An instruction set brings
// its tile and its routines.

#include "compiler/lower/matrix/thumb/depthwise.h"
#include "compiler/lower/matrix/thumb/matmul.h"
#include "compiler/lower/matrix/thumb/strips.h"

namespace thimble::armv6m {

std::optional<thumb::StripCode> write_pair_strips(const Target&, const Convolution&,
                                                  thumb::StripShape);
std::optional<thumb::StripCode> write_vector_strips(const Target&, const Convolution&,
                                                    thumb::StripShape);
thumb::PatternWriter row_writer(const Target&, const Convolution&, const thumb::Filters&);
std::optional<thumb::LinesCode> write_lines(const Target&, const thumb::LinesShape&);
// What the first and the last of those do for 16 bits.
std::optional<thumb::StripCode> write_half_strips(const Target&, const Convolution&,
                                                  thumb::StripShape);
std::optional<thumb::LinesCode> write_half_lines(const Target&, const thumb::LinesShape&);
// For StripCode::fill_cycles, of either width.
std::function<double(int64_t pixels)> tile_fill_cycles(const Target&, const Convolution&,
                                                       int64_t piece_taps, const Routine& gather,
                                                       const thumb::WindowRows*);
// As many as there are registers for their sums.
inline constexpr int64_t kMostGroupPixels = 6, kLinesAtOnce = 4;

}  // namespace thimble::armv6m

namespace thimble::dsp {

std::optional<thumb::StripCode> write_strips(const Target&, const Convolution&, thumb::StripShape);
thumb::PatternWriter pattern_writer(const Target&, const Convolution&, const thumb::Filters&);
std::optional<thumb::LinesCode> write_lines(const Target&, const thumb::LinesShape&);
Lowering lower_planes(const Layer& layer);
Lowering lower_triples(const Layer& layer);
Lowering lower_winograd(const Layer& layer);
inline constexpr int64_t kMostGroupPixels = 8, kLinesAtOnce = 2;

}  // namespace thimble::dsp
