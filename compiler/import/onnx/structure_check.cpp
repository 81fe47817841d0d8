#include "compiler/import/onnx/structure_check.h"

#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "compiler/import/onnx/messages.h"
#include "compiler/ir/error.h"

namespace thimble::onnx {
namespace {

namespace proto = ::onnx;

class StructureCheck {
 public:
  explicit StructureCheck(std::span<const std::byte> file)
      : file_(file),
        in_(reinterpret_cast<const uint8_t*>(file.data()), static_cast<int>(file.size())) {
    walk(*proto::ModelProto::descriptor(), 0);
  }

 private:
  using Field = google::protobuf::FieldDescriptor;
  using Wire = google::protobuf::internal::WireFormatLite;

  static constexpr int kMaxDepth = 100;  // the parser's own
  static constexpr int64_t kMaxBytes = int64_t{256} << 20;
  static constexpr int64_t kMessageBytes = 256;
  static constexpr int64_t kFieldBytes = 32;

  void charge(int64_t bytes) {
    if ((bytes_ += bytes) > kMaxBytes) {
      user_error("the model's structure is past the limit of {} bytes", kMaxBytes);
    }
  }

  void walk(const google::protobuf::Descriptor& message, int depth) {
    if (depth > kMaxDepth) user_error("the model is nested past the limit of {}", kMaxDepth);
    while (const uint32_t tag = in_.ReadTag()) {
      charge(kFieldBytes);
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
        int length = 0;
        if (!in_.ReadVarintSizeAsInt(&length) || length > std::ssize(file_) - in_.CurrentPosition())
          return;
        const auto outer = in_.PushLimit(length);
        enter(message, Wire::GetTagFieldNumber(tag), depth);
        in_.Skip(in_.BytesUntilLimit());
        in_.PopLimit(outer);
      } else if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) {
        charge(kMessageBytes);
      } else if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_END_GROUP &&
                 !Wire::SkipField(&in_, tag)) {
        return;
      }
    }
  }

  void enter(const google::protobuf::Descriptor& message, int number, int depth) {
    const Field* field = message.FindFieldByNumber(number);
    const bool is_default =
        &message == proto::FunctionProto::descriptor() && number == kDefaultsField;
    if (is_default || (field != nullptr && field->message_type() != nullptr)) {
      charge(kMessageBytes);
      walk(is_default ? *proto::AttributeProto::descriptor() : *field->message_type(), depth + 1);
    } else if (field != nullptr && field->is_packable() && field->type() != Field::TYPE_FLOAT &&
               field->type() != Field::TYPE_DOUBLE) {
      // Each integer ends in a byte below 128, and takes 8 once it is read.
      charge(8 * std::ranges::count_if(file_.subspan(in_.CurrentPosition(), in_.BytesUntilLimit()),
                                       [](std::byte byte) { return byte < std::byte{128}; }));
    } else {
      charge(kFieldBytes);
    }
  }

  std::span<const std::byte> file_;
  google::protobuf::io::CodedInputStream in_;
  int64_t bytes_ = 0;
};

}  // namespace

void check_structure(std::span<const std::byte> file) { const StructureCheck check(file); }

}  // namespace thimble::onnx
