#include "compiler/data/csv.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>

#include "compiler/data/files.h"

namespace thimble {
namespace {

constexpr uintmax_t kMaxCsvBytes = uintmax_t{1} << 28;
constexpr NumberType kFloat64{'f', 8};

struct CsvLine {
  int64_t number;
  std::string_view text;
};

std::string_view trimmed(std::string_view text, std::string_view padding) {
  const size_t first = text.find_first_not_of(padding);
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(padding) - first + 1);
}

// Whether it starts with a failed formula, such as #N/A or #DIV/0!, which is no comment or title.
bool starts_with_error(std::string_view text) {
  const std::string_view cell = text.substr(0, text.find_first_of(" \t,;"));
  return cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?') || cell == "#N/A" ||
                                   cell == "#N/D" || cell == "#NV");
}

// Without comments, and without the empty rows that spreadsheets leave.
std::vector<CsvLine> content_lines(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<CsvLine> lines;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    const bool is_comment = line.starts_with('#') && !starts_with_error(line);
    if (!trimmed(line, " \t,;").empty() && !is_comment) lines.push_back({number, line});
  }
  return lines;
}

// Judged on a line of data. With a semicolon or a tab, a comma is the decimal sign.
char delimiter_of(std::string_view line) {
  for (const char candidate : {';', '\t', ','}) {
    if (line.find(candidate) != line.npos) return candidate;
  }
  return ' ';
}

std::vector<std::string_view> split_cells(std::string_view line, char delimiter) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  size_t start = 0;
  for (size_t at = 0; at <= line.size(); ++at) {
    if (at < line.size() && line[at] == '"') quoted = !quoted;
    if (at < line.size() && (quoted || line[at] != delimiter)) continue;
    const std::string_view cell = trimmed(line.substr(start, at - start), " \"");
    // Loggers pad with spaces, and end each line with a delimiter.
    if (!cell.empty() || (delimiter != ' ' && at < line.size())) cells.push_back(cell);
    start = at + 1;
  }
  return cells;
}

std::optional<double> parse_number(std::string_view cell, char delimiter) {
  std::string text(cell.starts_with('+') ? cell.substr(1) : cell);
  if (delimiter != ',') std::ranges::replace(text, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// In a file that has both a point and a comma in its numbers, one of them groups thousands.
class DecimalSign {
 public:
  void check(std::string_view number, int64_t line, const std::filesystem::path& path) {
    const size_t at = number.find_first_of(".,");
    if (at == number.npos) return;
    if (first_.empty()) first_ = number;
    if (first_.find(number[at]) != first_.npos) return;
    user_error("line {} of {} has '{}' after '{}'; save it without thousands separators", line,
               path.string(), number.substr(0, 40), first_.substr(0, 40));
  }

 private:
  std::string_view first_;
};

// By the last line or, since that may have been cut short, by a line of numbers before it.
size_t column_count(const std::vector<CsvLine>& lines, char delimiter) {
  const size_t last = split_cells(lines.back().text, delimiter).size();
  const auto before =
      split_cells(lines[lines.size() - std::min<size_t>(lines.size(), 2)].text, delimiter);
  return before.size() > last && parse_number(before.back(), delimiter) ? before.size() : last;
}

// What pandas writes for columns that have no names: 0,1,2 or, with its index, ,0,1,2.
bool counts_columns(std::span<const std::string_view> cells) {
  if (!cells.empty() && cells[0].empty()) cells = cells.subspan(1);
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() > 1;
}

// A title or header has no more numbers than words. A row with one bad cell is data, and an error.
bool is_heading(const std::vector<std::string_view>& cells, char delimiter, size_t columns) {
  const auto numbers = static_cast<size_t>(std::ranges::count_if(
      cells, [&](std::string_view cell) { return parse_number(cell, delimiter).has_value(); }));
  return numbers == 0 || (cells.size() != columns && numbers < cells.size());
}

StoredArray held_array(Shape shape, const std::vector<double>& values) {
  return array_in_memory(
      "", kFloat64, std::move(shape),
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
}

std::string read_text(const std::filesystem::path& path) {
  std::error_code error;
  if (const uintmax_t size = std::filesystem::file_size(path, error);
      !error && size > kMaxCsvBytes) {
    user_error("{} is past the limit of {} MiB for CSV; save it with np.save", path.string(),
               kMaxCsvBytes >> 20);
  }
  std::string text = read_file(path);
  if (text.find('\0') != text.npos) {
    user_error("{} is UTF-16 or binary; save it as CSV in UTF-8", path.string());
  }
  return text;
}

// Consecutive rows make a window of shape [steps, channels] or [channels, steps].
StoredArray cut_into_windows(const StoredArray& table, const Buffer& input,
                             const std::string& label, const Observer& observer) {
  const Shape window = squeezed(input.source_shape());
  const int64_t channels = table.shape[1];
  const int64_t size = element_count(window);
  const int64_t steps = size / channels;
  if (channels > 1 && steps == channels) {
    user_error("the columns of {} could be either axis of input '{}', {}; save it with np.save",
               label, input.name, to_string(window));
  }
  const int64_t windows = table.shape[0] / steps;
  if (windows == 0) {
    user_error("{} has {} rows, and one sample of input '{}' takes {}", label, table.shape[0],
               input.name, steps);
  }
  if (const int64_t left = table.shape[0] % steps; left > 0) {
    observer.warning(fmt::format(
        "the last {} rows of {} do not fill a window of {}, and are unused", left, label, steps));
  }
  const std::vector<double> rows = table.read(0, windows * size);
  std::vector<double> values = rows;
  if (window.back() != channels) {
    for (int64_t i = 0; i < windows * size; ++i) {
      values[i] = rows[i / size * size + i % steps * channels + i % size / steps];
    }
  }
  Shape shape = window;
  shape.insert(shape.begin(), windows);
  return held_array(shape, values);
}

}  // namespace

bool is_csv(const std::filesystem::path& path) {
  const std::string extension = lower_case_extension(path);
  return extension == ".csv" || extension == ".tsv" || extension == ".txt";
}

StoredArray read_csv(const std::filesystem::path& path, const Observer& observer) {
  const std::string text = read_text(path);
  const std::vector<CsvLine> lines = content_lines(text);
  if (lines.empty()) user_error("{} has no samples", path.string());
  const char delimiter = delimiter_of(lines.back().text);
  const size_t columns = column_count(lines, delimiter);
  const bool has_fractions = lines.back().text.find('.') != std::string_view::npos;

  std::vector<double> values;
  DecimalSign decimal_sign;
  size_t first_column = 0;
  for (const auto& [number, line] : lines) {
    const std::vector<std::string_view> cells = split_cells(line, delimiter);
    if (values.empty() && !cells.empty() && !starts_with_error(line)) {
      const bool has_index = cells.size() == columns && cells[0].empty();
      const bool numbered = counts_columns(cells) && (has_index || has_fractions);
      if (numbered && !has_index) {
        observer.warning(fmt::format("line {} of {} numbers the columns, and is taken as a header",
                                     number, path.string()));
      }
      if (numbered || is_heading(cells, delimiter, columns)) {
        first_column = has_index ? 1 : 0;
        continue;
      }
    }
    if (cells.size() != columns) {
      user_error("line {} of {} has {} values, and later lines have {}", number, path.string(),
                 cells.size(), columns);
    }
    for (size_t i = first_column; i < columns; ++i) {
      const std::optional<double> value = parse_number(cells[i], delimiter);
      if (!value) {
        user_error(
            "line {} of {} has '{}' in column {}, which is no number; mend it, or remove the "
            "column if it holds labels or times",
            number, path.string(), cells[i].substr(0, 40), i + 1);
      }
      decimal_sign.check(cells[i], number, path);
      values.push_back(*value);
    }
  }
  if (values.empty()) user_error("{} has no rows of numbers", path.string());
  const auto width = static_cast<int64_t>(columns - first_column);
  Shape shape{std::ssize(values) / width, width};
  return held_array(std::move(shape), values);
}

std::vector<StoredArray> open_csv(const std::filesystem::path& path,
                                  const std::vector<Buffer>& inputs, const Observer& observer) {
  const StoredArray table = read_csv(path, observer);
  const int64_t columns = table.shape[1];
  std::vector<StoredArray> arrays;
  int64_t start = 0;
  for (const Buffer& input : inputs) {
    Shape shape = input.source_shape();
    shape.insert(shape.begin(), table.shape[0]);
    const int64_t size = input.type.elements();
    arrays.push_back({"", kFloat64, shape, [=](int64_t first, int64_t count) {
                        return table.read(size > 0 ? first / size * columns + start : 0, count);
                      }});
    start += size;
  }
  if (start == columns) return arrays;
  if (inputs.size() == 1 && start > 0) {
    const Shape window = squeezed(inputs[0].source_shape());
    if ((window.size() == 1 && columns == 1) ||
        (window.size() == 2 && std::ranges::count(window, columns) > 0)) {
      return {cut_into_windows(table, inputs[0], path.string(), observer)};
    }
  }
  user_error("{} has {} columns, and one sample takes {} values{}", path.string(), columns, start,
             columns > start && columns <= start + 2
                 ? "; remove any column of labels, times or row numbers"
                 : "");
}

}  // namespace thimble
