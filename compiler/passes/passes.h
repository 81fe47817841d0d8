#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/passes/pipeline.h"

// Each pass is in the file of its name; pipeline.cpp has their order. A pass keeps a float result
// to within rounding and a quantized one exactly.
namespace thimble {

// Drops the nodes and the constants that no output or state depends on.
Graph remove_dead_code(Graph graph);

// Evaluates the nodes whose inputs are all constant.
Graph fold_constants(Graph graph);

// Computes once what several nodes compute alike.
Graph share_subexpressions(Graph graph);

// An input that is quantized at once, or an output that was just dequantized, becomes its codes.
Graph remove_edge_conversions(Graph graph);

// Gives the images among the inputs and outputs of a channels-first model NHWC buffers.
Graph use_nhwc_ports(Graph graph);

// Lets each operator work on its inputs as they lie in memory, so that transposes cancel, fold
// into weights, or merge with slices into one copy.
Graph choose_layouts(Graph graph);

// Makes one Pointwise, and so one table, of each function of a single float tensor.
Graph merge_pointwise(Graph graph);

// Folds constant scales and shifts, batch norm among them, into weights and factors.
Graph fold_affine(Graph graph);

// Makes one depthwise convolution of a scale and a shift by channel that fold into nothing.
Graph merge_affine(Graph graph);

// Keeps the bits of an average that the source model quantizes more finely than its input.
Graph round_averages_once(Graph graph);

// Fuses ReLU and its relatives into the operator before them.
Graph fuse_clamps(Graph graph);

// Cuts from a convolution the taps that only ever meet its padding.
Graph trim_windows(Graph graph);

// Turns large negative values added to or filled into scores into the mask of their softmax, or
// before an argmax, into a choice.
Graph fuse_masks(Graph graph);

// Makes a log-softmax of the logarithm of a softmax.
Graph fuse_log_softmax(Graph graph);

// Keeps sums of squares wide on their way to a root or a logarithm. It is a repair.
Graph fuse_powers(Graph graph);

// Makes a Spectrum of a convolution whose filters are a windowed Fourier basis.
Graph recognize_transforms(Graph graph);

// Gives a Spectrum the padding, framing and window before it.
Graph fuse_frames(Graph graph);

// Gives a Spectrum the power or magnitude, the bank of filters and the logarithm after it.
Graph fuse_spectra(Graph graph);

// Finds layer and RMS norms that are spelled as means, squares and roots.
Graph recognize_norms(Graph graph);

// Gives a convolution or pool the padding before it, and a convolution the crop after it.
Graph fold_padding(Graph graph);

// Slices and reorders a layer's filters rather than its output's channels.
Graph select_filters(Graph graph);

// Computes only the part of a tensor that a slice keeps, such as a Transformer's class token.
Graph hoist_slices(Graph graph);

// Takes a loop's last value, where only that is sliced from the stack of all its rounds.
Graph unstack_last_rounds(Graph graph);

// Makes a strided copy or a pad of a gather whose constant indices are those of one.
Graph simplify_gathers(Graph graph);

// Makes a state, which starts at zero, of each input and the output that feeds it.
Graph keep_state(Graph graph, const std::vector<StatePair>& pairs);

// Makes a state of each piece of one that is a concatenation, so that each has its own scale.
Graph split_states(Graph graph);

// Keeps each state in the order of axes in which the model uses it.
Graph choose_state_layouts(Graph graph);

// Computes only the steps and pixels that something reads, such as the few behind a temporal
// network's last output.
Graph cut_unread_steps(Graph graph);

// In a quantized graph, replaces a copy that only reorders channels by reordered weights.
Graph fold_channel_orders(Graph graph);

// Lets the copies that take channels from a concatenation read its parts instead.
Graph splice_channels(Graph graph);

// In a quantized graph, gives a transposed convolution a stride's worth of channels instead of its
// stride along the last axis. One in 1-D becomes an ordinary convolution.
Graph widen_transposed(Graph graph);

// Makes a state of each cache among several in one buffer, in the shape in which it is written.
Graph unstack_caches(Graph graph);

// Makes a table of each function of the position at which a cache is written.
Graph tabulate_positions(Graph graph);

// Makes one operator of a rotary embedding.
Graph fuse_rotary(Graph graph);

// Makes one operator of a float softmax between two matrix products.
Graph fuse_attention(Graph graph);

// Keeps each cache of values with its positions last.
Graph transpose_caches(Graph graph);

// Computes the values of each attention first, and its queries last.
Graph order_attention(Graph graph);

// Lets an embedding and an output layer with the same weights read one table.
Graph tie_embeddings(Graph graph);

// In a quantized graph, makes one operator of a function and the product that it gates.
Graph fuse_gates(Graph graph);

// Makes a run that an index will fail do so before it writes to a cache.
Graph check_before_writing(Graph graph);

// In a quantized graph, folds constant channels into biases and drops those that nothing reads.
Graph fold_constant_channels(Graph graph);

}  // namespace thimble
