#pragma once

// Tables of numbers as spreadsheets, pandas and data loggers save them.

#include <filesystem>
#include <vector>

#include "compiler/data/stored_array.h"
#include "compiler/ir/observer.h"
#include "compiler/ir/port.h"

namespace thimble {

// By its extension: .csv, .tsv or .txt.
bool is_csv(const std::filesystem::path& path);

// The numbers as [rows, columns], without title, header and pandas's index column.
StoredArray read_csv(const std::filesystem::path& path, const Observer& observer);

// An array for each input. A row is one sample, with the inputs side by side; or, for a model whose
// one input is a window of time by channels, one step of it.
std::vector<StoredArray> open_csv(const std::filesystem::path& path,
                                  const std::vector<Buffer>& inputs, const Observer& observer);

}  // namespace thimble
