#include "compiler/data/dataset.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "compiler/data/files.h"
#include "compiler/data/npy.h"

namespace thimble {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;
using Rows = std::vector<std::vector<float>>;

Buffer float_input(const std::string& name, Shape shape) {
  return {{name}, {DType::Float32, std::move(shape)}};
}

// 0, 1, 2 and so on.
Array counting(const Shape& shape, float first = 0) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return Array::from_floats(shape, values);
}

class Data : public ::testing::Test {
 protected:
  // Each sample's inputs, side by side.
  Rows read(const std::string& name, const std::vector<Buffer>& inputs) {
    DataOptions options;
    options.observer.warning = [&](const std::string& text) { warnings_.push_back(text); };
    const auto dataset = data_from_file(folder_ / name, options)(inputs);
    Rows rows(dataset->size());
    for (int64_t index = 0; index < dataset->size(); ++index) {
      const Sample sample = dataset->at(index);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Array values = to_float(inputs[i].from_source(sample[i]));
        for (const float value : values.values<float>()) rows[index].push_back(value);
      }
    }
    return rows;
  }

  Rows from_arrays(const std::vector<NamedArray>& arrays, const std::vector<Buffer>& inputs) {
    write_npz(folder_ / "données d'été.npz", arrays);
    return read("données d'été.npz", inputs);
  }

  Rows from_text(const std::string& text, const std::vector<Buffer>& inputs) {
    write_file(folder_ / "rows.CSV", text);
    return read("rows.CSV", inputs);
  }

  template <typename Action>
  static void expect_refusal(const Action& action, const std::string& message) {
    EXPECT_THAT(action, ThrowsMessage<UserError>(HasSubstr(message)));
  }

  TemporaryFolder folder_;
  std::vector<std::string> warnings_;
};

TEST_F(Data, AxesOfOneMayBeLeftOut) {
  const std::vector inputs{float_input("x", {1, 1, 2, 2})};
  for (const Shape& shape : std::vector<Shape>{{2, 1, 1, 2, 2}, {2, 1, 2, 2}, {2, 2, 2, 1}}) {
    EXPECT_EQ(from_arrays({{"x", counting(shape)}}, inputs), (Rows{{0, 1, 2, 3}, {4, 5, 6, 7}}));
  }
  EXPECT_EQ(from_arrays({{"x", counting({2, 2})}}, inputs), (Rows{{0, 1, 2, 3}}));
}

TEST_F(Data, ItemsFillWholeBatches) {
  const std::vector inputs{float_input("x", {2, 1})};
  EXPECT_EQ(from_arrays({{"x", counting({4, 1})}}, inputs), (Rows{{0, 1}, {2, 3}}));
  expect_refusal([&] { from_arrays({{"x", counting({5, 1})}}, inputs); }, "whole batches of 2");
}

TEST_F(Data, NamesAWrongShape) {
  const auto refuses = [&](const Shape& data, const Shape& input, const std::string& message) {
    expect_refusal([&] { from_arrays({{"x", counting(data)}}, {float_input("x", input)}); },
                   message);
  };
  refuses({5, 4, 6, 3}, {1, 3, 4, 6}, "data is channels-last (NHWC)");
  refuses({5, 3, 4, 6}, {1, 4, 6, 3}, "data is channels-first (NCHW)");
  refuses({5, 72}, {1, 3, 4, 6}, "reshape it");
  refuses({5, 7}, {1, 8}, "[5, 7], but input 'x' needs a number of samples, each [1, 8]");
  refuses({0, 8}, {1, 8}, "no samples");
}

TEST_F(Data, MatchesByNameElseByOrder) {
  const std::vector inputs{float_input("a", {1}), float_input("b", {1})};
  const Array first = counting({1}, 1);
  const Array second = counting({1}, 2);
  EXPECT_EQ(from_arrays({{"y", first}, {"b", second}, {"a", first}}, inputs), (Rows{{1, 2}}));
  EXPECT_EQ(from_arrays({{"arr_0", first}, {"arr_1", second}}, inputs), (Rows{{1, 2}}));
  expect_refusal([&] { from_arrays({{"b", second}, {"other", first}}, inputs); }, "'a', 'b'");
  expect_refusal([&] { from_arrays({{"a", first}}, inputs); }, "one array for each input");
  expect_refusal([&] { from_arrays({{"a", first}, {"b", counting({3})}}, inputs); }, "as many");
}

TEST_F(Data, OnlyTheBuffersOwnTypeIsCodes) {
  const std::vector<Buffer> inputs{{{"x"}, {DType::Int8, {2}, Quantization::per_tensor(0.5, 10)}}};
  const std::vector<int64_t> values{12, 20};
  EXPECT_EQ(from_arrays({{"x", Array::from_integers({DType::Int8, {1, 2}}, values)}}, inputs),
            (Rows{{1, 5}}));
  EXPECT_EQ(from_arrays({{"x", Array::from_integers({DType::Int64, {1, 2}}, values)}}, inputs),
            (Rows{{12, 20}}));
}

TEST_F(Data, UnsignedCodesAreShifted) {
  const std::vector<Buffer> inputs{
      {{"x", {}, true}, {DType::Int8, {2}, Quantization::per_tensor(1, -128)}}};
  const auto data = data_from_arrays({array_in_memory("", {'u', 1}, {1, 2}, "\x01\xFF")}, "data");
  EXPECT_THAT(data(inputs)->at(0)[0].integers(), ElementsAre(-127, 127));
}

TEST_F(Data, NamesABadValue) {
  const std::vector<float> values{1, 2, NAN};
  expect_refusal(
      [&] { from_arrays({{"x", Array::from_floats({3}, values)}}, {float_input("x", {1})}); },
      "sample 2 of 'x'");
  const std::vector<Buffer> tokens{{{"ids"}, {DType::Int32, {1}}}};
  expect_refusal([&] { from_text("1\n2.5\n", tokens); }, "holds 2.5, but input 'ids' takes whole");
  expect_refusal([&] { from_text("1\n3e9\n", tokens); }, "to 2147483647");
  expect_refusal([&] { from_text("1\n1e300\n", {float_input("x", {1})}); }, "finite float32");
}

TEST_F(Data, NoDamagedFileGetsPastAMessage) {
  write_npy(folder_ / "whole.npy", counting({2, 3}));
  write_npz(folder_ / "whole.npz", {{"x", counting({2, 3})}});
  const std::vector inputs{float_input("x", {3})};
  for (const char* name : {"whole.npy", "whole.npz"}) {
    const std::string whole = read_file(folder_ / name);
    for (size_t at = 0; at < whole.size(); ++at) {
      write_file(folder_ / "cut", whole.substr(0, at));
      expect_refusal([&] { read("cut", inputs); }, "cut");
      std::string changed = whole;
      changed[at] = at % 2 == 0 ? '9' : '\xFF';
      write_file(folder_ / "changed", changed);
      try {
        EXPECT_EQ(read("changed", inputs).size(), 2);
      } catch (const UserError& error) {
        EXPECT_THAT(error.what(), HasSubstr("changed"));
      }
    }
  }
}

TEST_F(Data, AnIntegerThatNoDoubleHoldsIsRefused) {
  const TemporaryFolder scratch;
  for (const int64_t value : {INT64_MAX, -(int64_t{1} << 53) - 1}) {
    write_npy(scratch / "a.npy", Array::from_integers({DType::Int64, {1}}, {&value, 1}));
    EXPECT_THROW(read_arrays(scratch / "a.npy"), UserError);
  }
}

TEST_F(Data, WritingMakesTheFoldersAboveAFile) {
  write_npz(folder_ / "new/results/a.npz", {{"x", counting({1, 2})}});
  EXPECT_EQ(read("new/results/a.npz", {float_input("x", {2})}), (Rows{{0, 1}}));
}

TEST_F(Data, CsvAsItIsSaved) {
  const std::vector inputs{float_input("x", {1, 3})};
  for (const char* text : {
           "1.5,-2,3e2\n4,5,6.25\n",
           "1.5,-2,3e2\r\n4,5,6.25",
           "1.5,-2,3e2\r4,5,6.25\r",
           "\uFEFF1.5, -2, +300\n\n4, 5, 6.25\n,,\n",
           "x;y;z\r\n1,5;-2;300\r\n4;5;6,25\r\n",
           "Run 7, left wrist\n\"x, in g\",y,z\n\"1.5\",\"-2\",\"300\"\n4,5,6.25\n",
           "Recorded,2024\nx,y,z\n1.5,-2,300\n4,5,6.25\n",
           "sep=;\nTitle;;\nx;y;z\n1.5;-2;300;\n4;5;6.25;\n",
           "# x y z\n 1.5  -2 300\n 4.0   5 6.25\n",
           "x\ty\tz\n1.5\t-2\t300\n4\t5\t6.25\n",
           ",x,y,z\n0,1.5,-2,300\n1,4,5,6.25\n",
           ",0,1,2\n0,1.5,-2,300\n1,4,5,6.25\n",
       }) {
    EXPECT_EQ(from_text(text, inputs), (Rows{{1.5, -2, 300}, {4, 5, 6.25}})) << text;
  }
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_EQ(from_text("0,1,2\n4,5,6.25\n", inputs), (Rows{{4, 5, 6.25}}));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("taken as a header")));
}

TEST_F(Data, CsvThatCannotBeUsed) {
  const auto refuses = [&](const std::string& text, const std::string& message) {
    expect_refusal([&] { from_text(text, {float_input("x", {1, 3})}); }, message);
  };
  refuses("1,2,3\n4,5\n7,8,9\n", "line 2 of");
  refuses("1,2,3\n4,5,6\n7,8", "line 3 of");
  refuses("1,oops,3\n4,5,6\n", "'oops' in column 2");
  refuses(",2,3\n4,5,6\n", "'' in column 1");
  refuses("1,2,\n4,5,6\n", "line 1 of");
  refuses("1,2,3,walking\n4,5,6,walking\n", "labels or times");
  refuses("1,2,3,0\n4,5,6,1\n", "4 columns, and one sample takes 3");
  refuses("0.5\t1,234\t3\n", "'1,234' after '0.5'; save it without thousands separators");
  refuses("0,5;2;3\n1.234;5;6\n", "'1.234' after '0,5'");
  refuses("x,y,z\n#DIV/0!,2,3\n4,5,6\n", "'#DIV/0!' in column 1");
  refuses("#N/A;#N/A;#N/A\n4;5;6\n", "'#N/A' in column 1");
  refuses("x,y,z\n", "no rows of numbers");
  refuses("", "no samples");
  refuses(std::string("\xFF\xFE"
                      "1\0,\0",
                      6),
          "UTF-16");
}

TEST_F(Data, CsvRowsAreSamplesOrSteps) {
  const std::string log = "ax,ay\n1,10\n2,20\n3,30\n4,40\n5,50\n6,60\n7,70\n";
  EXPECT_EQ(from_text(log, {float_input("a", {1}), float_input("b", {1, 1})})[6],
            (std::vector<float>{7, 70}));
  EXPECT_EQ(from_text(log, {float_input("x", {1, 3, 2})}),
            (Rows{{1, 10, 2, 20, 3, 30}, {4, 40, 5, 50, 6, 60}}));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("last 1 rows")));
  EXPECT_EQ(from_text(log, {float_input("x", {1, 2, 3})}),
            (Rows{{1, 2, 3, 10, 20, 30}, {4, 5, 6, 40, 50, 60}}));
  expect_refusal([&] { from_text(log, {float_input("x", {1, 2, 2})}); }, "either axis");
}

}  // namespace
}  // namespace thimble
