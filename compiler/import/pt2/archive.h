#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "compiler/data/zip.h"
#include "compiler/import/pt2/program.h"
#include "compiler/ir/array.h"

namespace thimble::pt2 {

// A .pt2 file, in any of the layouts from torch 2.6 on. Other kinds of zip file that people take
// for a model raise a UserError that says what to do. Messages leave naming the file to the caller.
class Archive {
 public:
  explicit Archive(const ZipReader& zip);

  const SourceProgram& program() const { return program_; }
  // A parameter, buffer or constant: contiguous, and of its graph_dtype().
  Array tensor(const std::string& name) const;

 private:
  struct Entry {
    ZipReader zip;
    StoredTensor tensor;
  };

  void add_raw_tensors(const ZipReader& zip, const std::string& folder, const std::string& config);
  void add_pickled_tensors(const ZipReader& zip, const std::string& member);

  SourceProgram program_;
  std::map<std::string, Entry> entries_;
};

}  // namespace thimble::pt2
