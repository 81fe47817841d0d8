// The .pt2 reader on committed files. tests/live compares each operator with PyTorch itself.

#include "compiler/import/import.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "compiler/data/files.h"
#include "compiler/data/npy.h"
#include "compiler/data/zip.h"
#include "compiler/import/pt2/pickle.h"
#include "compiler/ops/support/evaluate.h"

namespace thimble {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Members = std::vector<std::pair<std::string, std::string>>;

constexpr const char* kCnn = "examples/digits/cnn.pt2";

Members members_of(const ZipReader& zip) {
  Members members;
  for (const std::string& name : zip.names()) members.emplace_back(name, zip.read(name));
  return members;
}

std::string& member(Members& members, std::string_view ending) {
  const auto found = std::ranges::find_if(
      members, [&](const auto& entry) { return entry.first.ends_with(ending); });
  return members.at(found - members.begin()).second;
}

Imported import_members(const Members& members) {
  const TemporaryFolder folder;
  write_zip(folder / "model.pt2", members);
  return import_model(folder / "model.pt2");
}

// The CNN, with the first `before` in one of its members changed.
Imported import_edited(std::string_view ending, std::string_view before, std::string_view after) {
  Members members = members_of(ZipReader(kCnn));
  std::string& text = member(members, ending);
  text.replace(text.find(before), before.size(), after);
  return import_members(members);
}

Array sample_of(const Array& samples, int64_t index, const TensorType& type) {
  return {type, samples.bytes().subspan(index * type.bytes(), type.bytes())};
}

TEST(Pt2, TheTrainedExamplesClassifyDigits) {
  const Array images = read_arrays("examples/digits/test.npy").at(0).array;
  const std::vector<int64_t> labels =
      read_arrays("examples/digits/labels.npy").at(0).array.integers();
  for (const char* name : {"cnn", "transformer", "lstm", "gru"}) {
    const Imported model = import_model(fmt::format("examples/digits/{}.pt2", name));
    ASSERT_TRUE(model.unsupported.empty()) << name;
    verify(model.graph);
    Interpreter interpreter(model.graph);
    int correct = 0;
    for (int i = 0; i < 40; ++i) {
      const Array image = sample_of(images, i, model.graph[model.graph.inputs.at(0).tensor].type);
      const Array logits = interpreter.run({image}).at(0);
      const std::span<const float> scores = logits.values<float>();
      correct += std::ranges::max_element(scores) - scores.begin() == labels[i] ? 1 : 0;
    }
    EXPECT_GE(correct, 37) << name;
  }
}

// data/save_model.py wrote these files, each under its own version of torch.
TEST(Pt2, OlderVersionsGiveWhatPyTorchDid) {
  for (const char* version : {"2.6", "2.7", "2.8"}) {
    const std::string stem = fmt::format("tests/pt2/data/torch-{}", version);
    const Imported model = import_model(stem + ".pt2");
    ASSERT_TRUE(model.unsupported.empty()) << version << ": " << model.unsupported[0].reason;
    ASSERT_EQ(model.graph.states.size(), 1);
    const std::vector<NamedArray> arrays = read_arrays(stem + ".npz");
    Interpreter interpreter(model.graph);
    for (int step = 0; step < 2; ++step) {
      const Array image = sample_of(arrays.at(0).array, step, {DType::Float32, {1, 2, 5, 5}});
      const Array actual = interpreter.run({image}).at(0);
      const Array expected = sample_of(arrays.at(1).array, step, actual.type());
      for (int i = 0; i < actual.size(); ++i) {
        EXPECT_THAT(actual.values<float>()[i], FloatNear(expected.values<float>()[i], 1e-6F))
            << version;
      }
    }
  }
}

TEST(Pt2, AnArgumentThatNoConverterReadsIsRefusedByName) {
  const Imported model = import_edited("model.json", R"("name": "groups")", R"("name": "novelty")");
  ASSERT_EQ(model.unsupported.size(), 1);
  EXPECT_EQ(model.unsupported[0].layer, "depthwise.0");

  const Imported other =
      import_edited("model.json", R"("name": "cudnn_enabled")", R"("name": "novelty")");
  ASSERT_EQ(other.unsupported.size(), 1);
  EXPECT_EQ(other.unsupported[0].layer, "stem.1");
  EXPECT_THAT(other.unsupported[0].reason, HasSubstr("novelty=False"));
}

TEST(Pt2, DamageIsNamed) {
  const auto expect = [](std::string_view ending, std::string_view before, std::string_view after,
                         const char* message) {
    EXPECT_THAT([&] { import_edited(ending, before, after); },
                ThrowsMessage<UserError>(HasSubstr(message)));
  };
  const char* config = "weights_config.json";
  expect("model.json", R"("major": 8)", R"("major": 9)", "schema is version 9");
  expect("model.json", "{", "[", "program is damaged");
  expect("byteorder", "little", "big", "big-endian");
  expect(config, "stem.0.weight", "other", "'stem.0.weight' is missing");
  expect(config, "weight_0", "weight_99", "weight_99");
  expect(config, R"("use_pickle": false)", R"("use_pickle": true)", "tensor subclass");
  expect(config, R"("storage_offset": {"as_int": 0})", R"("storage_offset": {"as_int": 1})",
         "the weight 'stem.0.weight'");
  expect(config, R"({"as_int": 16})", R"({"as_int": 99999999999})", "limit");
  expect(config, R"({"as_int": 16})", R"({"as_int": 15})", "the program expects");
}

TEST(Pt2, APickleThatCallsOtherFunctionsIsOnlyAnObject) {
  using namespace std::string_view_literals;
  const auto tensors = pt2::parse_pickled_tensors("\x80\x02}X\x01\0\0\0wcbuiltins\nprint\n)Rs."sv);
  EXPECT_TRUE(tensors.at("w").pickled);
}

// Whatever a file holds, it gives a sound graph, a list of refusals or a UserError.
void expect_no_crash(const Members& members) {
  try {
    const Imported model = import_members(members);
    if (model.unsupported.empty()) verify(model.graph);
  } catch (const UserError& error) {
    EXPECT_THAT(error.what(), HasSubstr("model.pt2"));
  }
}

TEST(Pt2, ChangedNumbersNeverCrash) {
  const std::array kNumbers{"0",   "1",   "2", "-1", "-7", "4096", "9223372036854775807",
                            "0.5", "null"};
  std::mt19937 random(1);
  for (const char* path : {kCnn, "examples/digits/lstm.pt2", "tests/pt2/data/torch-2.8.pt2"}) {
    const Members original = members_of(ZipReader(path));
    for (int trial = 0; trial < 40; ++trial) {
      Members members = original;
      std::string& text = member(members, "model.json");
      const size_t key = text.find("\"as_int", random() % text.size());
      const size_t start = text.find_first_of("-0123456789", std::min(key, text.size()));
      if (start == std::string::npos) continue;
      text.replace(start, text.find_first_of(",]}", start) - start,
                   kNumbers[random() % kNumbers.size()]);
      expect_no_crash(members);
    }
  }
}

TEST(Pt2, ChangedPicklesNeverCrash) {
  const ZipReader outer("tests/pt2/data/torch-2.6.pt2");
  Members weights = members_of(ZipReader("weights", outer.read("serialized_state_dict.pt")));
  const std::string original = member(weights, "data.pkl");
  ASSERT_TRUE(pt2::parse_pickled_tensors(original).contains("conv.weight"));
  std::mt19937 random(1);
  for (size_t position = 0; position < original.size(); ++position) {
    EXPECT_THROW(pt2::parse_pickled_tensors(original.substr(0, position)), UserError);
    std::string changed = original;
    changed[position] = original[random() % original.size()];
    try {
      pt2::parse_pickled_tensors(changed);
    } catch (const UserError& error) {
      EXPECT_THAT(error.what(), HasSubstr("weight"));
    }
  }
}

}  // namespace
}  // namespace thimble
