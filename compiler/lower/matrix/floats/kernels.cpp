// Fits device/scalar/float_tiles.h to a layer.

#include <algorithm>
#include <numeric>

#include "compiler/lower/elementwise.h"
#include "compiler/lower/matrix/convolution.h"
#include "compiler/lower/matrix/floats/product.h"
#include "compiler/lower/matrix/matmul.h"
#include "compiler/lower/matrix/phases.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/support/slices.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::floats {
namespace {

Refusal no_product() { return {"needs a floating-point unit, and for Helium four channels"}; }

double product_cycles(const Product& product, int64_t pixels, double glue) {
  const int64_t tiles = pixels / product.tile_pixels;
  return tiles * (product.tile_cycles + glue) +
         pixels % product.tile_pixels * (product.single_cycles + glue);
}

// Of one image. `output_step` is the elements from pixel to pixel, and `run` the pixels of a call.
std::optional<Kernel> float_conv_kernel(const Layer& layer, const ConvShape& conv,
                                        const Array& filters, int64_t output_step, int64_t run,
                                        ProductMaker make) {
  const bool depthwise =
      conv.groups > 1 && conv.is_depthwise() && conv.output_channels == conv.input_channels;
  const int64_t groups = depthwise ? 1 : conv.groups;
  const int64_t taps = conv.window.taps();
  const ProductShape shape{taps,
                           conv.input_channels / conv.groups,
                           conv.output_channels / groups,
                           output_step,
                           conv.output_pixels(),
                           depthwise,
                           conv.activation};
  const std::optional<Product> product = make(layer.target, shape);
  if (!product) return std::nullopt;
  const Array weights =
      pack_floats(filters, to_float(*layer.constant(2)), shape.channels, product->block);
  const bool padded = conv.window.y.padded() || conv.window.x.padded();
  const double pointing =
      machine::glue_cycles(layer.target, 16 + 20 * conv.window.y.size + 13 * taps);
  const int64_t runs = groups * conv.output_pixels() / run;
  return Kernel{
      .header = "scalar/float_tiles.h",
      .function = "scalar::float_conv",
      .params_type = fmt::format("scalar::FloatConv<thimble::{}>", product->type),
      .params = {{"y", axis_fields(conv.window.y, conv.input_height, conv.output_height)},
                 {"x", axis_fields(conv.window.x, conv.input_width, conv.output_width)},
                 {"input_channels", conv.input_channels},
                 {"output_step", output_step},
                 {"groups", groups},
                 {"group_inputs", shape.depth},
                 {"group_outputs", shape.channels},
                 {"group_weights", weights.size() / groups},
                 {"weights", weights},
                 {"zeros", table(std::vector<float>(padded ? conv.input_channels : 1))},
                 {"product", product->fields}},
      .scratch_bytes = 4 * taps * product->tile_pixels,
      .rows = RowMode::Output,
      .per_image = conv.per_image,
      .rows_per_pass = product->tile_pixels / std::gcd(conv.output_width, product->tile_pixels),
      .cycles = conv.output_pixels() * pointing +
                runs * product_cycles(*product, run, machine::glue_cycles(layer.target, 25))};
}

Lowering by_float_phases(const Layer& layer, const ConvShape& conv, ProductMaker make) {
  const auto& [y, x] = conv.window;
  if (y.stride * x.stride > kMostPhases) return too_many_phases();
  const Array filters =
      reshaped(to_float(*layer.constant(1)),
               {conv.output_channels, conv.window.taps(), conv.input_channels / conv.groups});
  Kernel whole{.header = "scalar/float_tiles.h",
               .function = "scalar::float_conv",
               .scratch_bytes = 0,
               .rows = RowMode::Output,
               .per_image = true};
  Fields phases;
  for (int64_t row = 0; row < std::min(y.stride, conv.output_height); ++row) {
    for (int64_t column = 0; column < std::min(x.stride, conv.output_width); ++column) {
      const PhaseShape phase(conv, row, column);
      if (phase.taps[0] == PhaseShape::kNoTap) return Refusal{"needs a tap for every output"};
      std::optional<Kernel> kernel =
          float_conv_kernel(layer, phase, take_slices(filters, 1, phase.taps),
                            x.stride * conv.output_channels, phase.output_width, make);
      if (!kernel) return no_product();
      phases.push_back({"", Fields{{"row", row},
                                   {"offset", column * conv.output_channels},
                                   {"conv", std::move(kernel->params)}}});
      whole.params_type =
          fmt::format("scalar::FloatPhases<thimble::{}, {}>", kernel->params_type, phases.size());
      whole.scratch_bytes = std::max(whole.scratch_bytes, kernel->scratch_bytes);
      whole.cycles += kernel->cycles + machine::glue_cycles(layer.target, 40 * phase.output_height);
    }
  }
  whole.params = {{"stride", y.stride},
                  {"output_row", conv.output_width * conv.output_channels},
                  {"phases", phases}};
  return for_all_images(layer, std::move(whole));
}

Lowering lower_float_conv(const Layer& layer, ProductMaker make) {
  const ConvShape conv(layer);
  if (!layer.constant(1) || !layer.constant(2)) return Refusal{"needs constant weights"};
  if (conv.depth() == 0 || layer.output().elements() == 0) return Refusal{"needs some products"};
  if (!conv.offsets_fit()) return offsets_too_far();
  if (layer.node.as<TransposedConv2d>()) return by_float_phases(layer, conv, make);
  std::optional<Kernel> kernel = float_conv_kernel(
      layer, conv, to_float(*layer.constant(1)), conv.output_channels, conv.output_pixels(), make);
  if (!kernel) return no_product();
  return for_all_images(layer, *std::move(kernel));
}

Lowering lower_float_matmul(const Layer& layer, ProductMaker make, int64_t most_block) {
  const auto& op = layer.op<BatchMatmul>();
  const MatmulShape shape(layer);
  const int64_t block =
      shape.columns >= most_block ? most_block : std::min<int64_t>(shape.columns, 4);
  const std::optional<Product> product =
      make(layer.target, {1, shape.depth, block, shape.columns, shape.rows, false, op.clamp});
  if (!product) return no_product();
  const double branches = layer.target.has(machine::kHelium) ? 0 : 1;
  const double packing =
      block * shape.depth *
      machine::compiled_cycles(layer.target,
                               {.plain = 2, .loads = 1, .stores = 1, .branches = branches});
  return Kernel{.header = "scalar/float_tiles.h",
                .function = "scalar::float_matmul",
                .params_type = fmt::format("scalar::FloatMatmul<thimble::{}>", product->type),
                .params = {{"batches", shape.batches},
                           {"rows", shape.rows},
                           {"columns", shape.columns},
                           {"depth", shape.depth},
                           {"block", block},
                           {"a_batch_stride", shape.a_batch_stride},
                           {"b_batch_stride", shape.b_batch_stride},
                           {"b_column_stride", shape.b_transposed ? shape.depth : 1},
                           {"b_depth_stride", shape.b_transposed ? 1 : shape.columns},
                           {"factor", op.alpha},
                           {"product", product->fields}},
                .inputs = {0, 1},
                .scratch_bytes = 4 * block * (shape.depth + 1),
                .cycles = shape.batches * ceil_div(shape.columns, block) *
                          (packing + product_cycles(*product, shape.rows,
                                                    machine::glue_cycles(layer.target, 15)))};
}

}  // namespace
}  // namespace thimble::floats

namespace thimble {

KernelList float_matrix_kernels() {
  using namespace floats;
  KernelList list;
  const auto add = [&](const std::string& family, InstructionSet set, const std::string& accepts,
                       ProductMaker make, int64_t block) {
    const auto only_float = [](auto lower) {
      return [=](const Layer& layer) -> Lowering {
        if (!layer.output().is_float()) return Refusal{"needs float"};
        return layer.target.has(machine::kFloat) ? lower(layer) : no_product();
      };
    };
    list.push_back({family + ".float_conv",
                    {"conv2d", "linear", "transposed_conv2d"},
                    set,
                    accepts,
                    only_float([=](const Layer& layer) { return lower_float_conv(layer, make); }),
                    true});
    list.push_back(
        {family + ".float_matmul",
         {"batch_matmul"},
         set,
         accepts,
         only_float([=](const Layer& layer) { return lower_float_matmul(layer, make, block); }),
         true});
  };
  add("dsp", InstructionSet::Dsp, "float, with a floating-point unit", compiled_product,
      kCompiledBlock);
  add("helium", InstructionSet::Helium, "float, with a floating-point unit; four channels or more",
      helium_product, kHeliumBlock);
  return list;
}

}  // namespace thimble
