#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tuple>

#include "compiler/data/zip.h"
#include "compiler/import/pt2/program.h"
#include "compiler/ir/array.h"
#include "compiler/ops/support/budget.h"

namespace thimble::pt2 {

// A .pt2 file, in any of the layouts from torch 2.6 on. Other kinds of zip file that people take
// for a model raise a UserError that says what to do. Messages leave naming the file to the caller.
class Archive {
 public:
  // The budget pays for what is unpacked.
  Archive(const ZipReader& zip, Budget budget);

  const SourceProgram& program() const { return program_; }
  // A parameter, buffer or constant: contiguous, and of its graph_dtype().
  Array tensor(const std::string& name) const;

 private:
  struct Entry {
    ZipReader zip;
    std::string zip_name;  // empty for the file itself
    StoredTensor tensor;
  };

  void add_raw_tensors(const ZipReader& zip, const std::string& folder, const std::string& config);
  void add_pickled_tensors(const ZipReader& zip, const std::string& member);

  const Array& storage(const Entry& entry) const;

  mutable Budget budget_;
  SourceProgram program_;
  std::map<std::string, Entry> entries_;
  // Many tensors may be views of one. By the entry's archive, member and element type.
  mutable std::map<std::tuple<std::string, std::string, ScalarType>, Array> storages_;
};

}  // namespace thimble::pt2
