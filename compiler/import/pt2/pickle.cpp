#include "compiler/import/pt2/pickle.h"

#include <algorithm>

#include "compiler/ir/error.h"

namespace thimble::pt2 {
namespace {

constexpr size_t kMaxPickledObjects = 1'000'000;
constexpr size_t kMaxPickledTensors = 50'000;
constexpr size_t kMaxPickledName = 1000;

// Objects refer to each other by index, so that cycles and deep nesting are harmless.
struct PickledObject {
  enum class Kind : uint8_t { Opaque, Integer, Text, Global, Items, Call };

  Kind kind = Kind::Opaque;
  int64_t integer = 0;
  std::string_view text;      // a string, or "module\nname"
  std::vector<size_t> items;  // of a dict, keys and values in turn; of a call, callee and arguments
};

// The opcodes of protocol 2 that torch.save uses, named as in Python's pickletools.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
};

class Unpickler {
  using Kind = PickledObject::Kind;

 public:
  explicit Unpickler(std::string_view pickle) : rest_(pickle) {}

  StoredTensors read() {
    for (Opcode opcode{}; (opcode = static_cast<Opcode>(number(1))) != Opcode::Stop;) step(opcode);
    // An OrderedDict is a call without arguments, whose items are set afterwards.
    const PickledObject& dict = objects_[top()];
    if (dict.items.size() > 2 * kMaxPickledTensors) {
      user_error("its pickled weights are past the limit of {} tensors", kMaxPickledTensors);
    }
    StoredTensors tensors;
    for (size_t i = dict.kind == Kind::Call ? 2 : 0; i + 1 < dict.items.size(); i += 2) {
      tensors[name(dict, i)] = tensor(objects_[dict.items[i + 1]]);
    }
    return tensors;
  }

 private:
  [[noreturn]] static void damaged() { user_error("its pickled weights are damaged"); }

  std::string_view take(size_t count) {
    if (count > rest_.size()) damaged();
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  int64_t number(size_t width) {
    if (width > sizeof(int64_t)) damaged();
    uint64_t value = 0;
    const std::string_view bytes = take(width);
    for (size_t i = 0; i < width; ++i) value |= uint64_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
    return static_cast<int64_t>(value);
  }

  void push(PickledObject object) {
    if (objects_.size() == kMaxPickledObjects) {
      user_error("its pickled weights are past the limit of {} objects", kMaxPickledObjects);
    }
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }

  size_t top() const {
    if (stack_.empty()) damaged();
    return stack_.back();
  }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size()) damaged();
    std::vector<size_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<size_t> pop_to_mark() {
    if (marks_.empty()) damaged();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  void extend(const std::vector<size_t>& more) {
    std::vector<size_t>& items = objects_[top()].items;
    items.insert(items.end(), more.begin(), more.end());
  }

  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::Proto:
        take(1);
        return;
      case Opcode::Mark:
        return marks_.push_back(stack_.size());
      case Opcode::BinFloat:
        take(sizeof(double));
        return push({});
      case Opcode::None:
      case Opcode::NewTrue:
      case Opcode::NewFalse:
        return push({});
      case Opcode::BinInt:
        return push({Kind::Integer, static_cast<int32_t>(number(4))});
      case Opcode::BinInt1:
        return push({Kind::Integer, number(1)});
      case Opcode::BinInt2:
        return push({Kind::Integer, number(2)});
      case Opcode::Long1:  // read as unsigned: sizes and strides are never negative
        return push({Kind::Integer, number(number(1))});
      case Opcode::BinUnicode:
        return push({.kind = Kind::Text, .text = take(number(4))});
      case Opcode::Global:
        push({.kind = Kind::Global, .text = take(rest_.find('\n', rest_.find('\n') + 1))});
        take(1);
        return;
      case Opcode::EmptyDict:
      case Opcode::EmptyList:
      case Opcode::EmptyTuple:
        return push({Kind::Items});
      case Opcode::Tuple:
        return push({.kind = Kind::Items, .items = pop_to_mark()});
      case Opcode::Tuple1:
      case Opcode::Tuple2:
      case Opcode::Tuple3:
        return push(
            {.kind = Kind::Items,
             .items = pop(static_cast<size_t>(opcode) - size_t{uint8_t(Opcode::Tuple1)} + 1)});
      case Opcode::Append:
        return extend(pop(1));
      case Opcode::SetItem:
        return extend(pop(2));
      case Opcode::Appends:
      case Opcode::SetItems:
        return extend(pop_to_mark());
      case Opcode::Reduce:
      case Opcode::NewObj:
        return push({.kind = Kind::Call, .items = pop(2)});
      case Opcode::Build:  // attributes, such as a state_dict's _metadata
        pop(1);
        return;
      case Opcode::BinPersId:  // the id stands for its storage
        return;
      case Opcode::BinPut:
      case Opcode::LongBinPut:
        memo_[number(opcode == Opcode::BinPut ? 1 : 4)] = top();
        return;
      case Opcode::BinGet:
      case Opcode::LongBinGet: {
        const auto found = memo_.find(number(opcode == Opcode::BinGet ? 1 : 4));
        if (found == memo_.end()) damaged();
        return stack_.push_back(found->second);
      }
      case Opcode::Stop:
        break;
    }
    user_error("its weights are pickled with opcode {:#x}, which plain tensors do not need",
               static_cast<int>(opcode));
  }

  const PickledObject& item(const PickledObject& object, size_t index, Kind kind) const {
    if (index >= object.items.size() || objects_[object.items[index]].kind != kind) damaged();
    return objects_[object.items[index]];
  }

  std::string name(const PickledObject& object, size_t index) const {
    const std::string_view text = item(object, index, Kind::Text).text;
    if (text.size() > kMaxPickledName) {
      user_error("a weight's name is past the limit of {} bytes", kMaxPickledName);
    }
    return std::string(text);
  }

  bool calls(const PickledObject& object, std::string_view callee) const {
    return object.kind == Kind::Call && objects_[object.items[0]].text == callee;
  }

  std::vector<Size> sizes(const PickledObject& tuple) const {
    if (tuple.items.size() > kMaxRank) user_error("a weight has more than {} axes", kMaxRank);
    std::vector<Size> result;
    for (size_t i = 0; i < tuple.items.size(); ++i) {
      result.push_back({item(tuple, i, Kind::Integer).integer});
    }
    return result;
  }

  StoredTensor tensor(const PickledObject& object) const {
    static const std::map<std::string_view, ScalarType> kStorages{
        {"torch\nByteStorage", ScalarType::UInt8},
        {"torch\nCharStorage", ScalarType::Int8},
        {"torch\nShortStorage", ScalarType::Int16},
        {"torch\nIntStorage", ScalarType::Int32},
        {"torch\nLongStorage", ScalarType::Int64},
        {"torch\nHalfStorage", ScalarType::Float16},
        {"torch\nFloatStorage", ScalarType::Float32},
        {"torch\nDoubleStorage", ScalarType::Float64},
        {"torch\nBoolStorage", ScalarType::Bool},
        {"torch\nBFloat16Storage", ScalarType::BFloat16},
    };
    const bool is_parameter = calls(object, "torch._utils\n_rebuild_parameter") ||
                              calls(object, "torch._utils\n_rebuild_parameter_with_state");
    const PickledObject& call =
        is_parameter ? item(item(object, 1, Kind::Items), 0, Kind::Call) : object;
    if (!calls(call, "torch._utils\n_rebuild_tensor_v2")) return {.pickled = true};

    // (("storage", class, key, device, count), offset, sizes, strides, ...)
    const PickledObject& arguments = item(call, 1, Kind::Items);
    const PickledObject& storage = item(arguments, 0, Kind::Items);
    const auto type = kStorages.find(item(storage, 1, Kind::Global).text);
    if (type == kStorages.end()) return {.pickled = true};
    TensorMeta meta{type->second,
                    sizes(item(arguments, 2, Kind::Items)),
                    sizes(item(arguments, 3, Kind::Items)),
                    {item(arguments, 1, Kind::Integer).integer}};
    if (meta.sizes.size() != meta.strides.size()) damaged();
    return {name(storage, 2), std::move(meta)};
  }

  std::string_view rest_;
  std::vector<PickledObject> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, size_t> memo_;
};

}  // namespace

StoredTensors parse_pickled_tensors(std::string_view pickle) { return Unpickler(pickle).read(); }

}  // namespace thimble::pt2
