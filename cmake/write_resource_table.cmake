# Script: writes OUTPUT, a C++ table of the text of FILES.
set(table "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  string(APPEND table "{\"${path}\", R\"resource(${text})resource\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"compiler/ir/resources.h\"
const std::map<std::string_view, std::string_view>& thimble::resources() {
  static const std::map<std::string_view, std::string_view> table = {\n${table}};
  return table;
}
")
