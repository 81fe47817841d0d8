#pragma once

// What the C++ under device/ does for one unit of its work, by which its time is estimated. These
// are counts from its source, fitted to profiles of GCC's -O2 code. A compiler that specializes a
// function for one layer can beat them.

#include "compiler/machine/compiled.h"

namespace thimble::cost {

// clang-format off
inline constexpr machine::Operations
//                    plain  load store   mul   top  long   div  jump  loop float  fdiv
    // Around routines: a kernel's call, a routine's call in a loop, and a step of scalar::walk.
    kKernelCall      {    9,    4,    1,    0,    0,    0,    0,    1,    0,    0,    0},
    kRoutineCall     {    5,    3,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kWalkStep        {   14,    9,    2,    0,    0,    0,    0,    2,  0.5,    0,    0},
    // A pass of lanes::Passes, and a channel of lanes::GroupNorm.
    kLinePass        {    8,    4,    2,    0,    0,    0,    0,    1,    0,    0,    0},
    kNormChannel     {   14,    7,    2,    0,    0,    0,    0,    2,    0,    0,    0},
    // An element of scalar::binary.
    kPlainPair       {    4,  1.5,    1,    0,    0,    0,    0,    1,    0,    0,    0},
    kBareFloatPair   {    1,  2.5,    1,    0,    0,    0,    0,    1,    0,    1,    0},
    kFloatPair       {    5,  2.5,    1,    0,    0,    0,    0,    1,    0,  2.5,    0},
    kLinearSum       {   14,  3.5,    1,    2,    0,    0,    0,    1,    0,    0,    0},
    kScaledProduct   {   35,    6,    1,    0,    1,    0,    0,    2,    0,    0,    0},
    kScaledSum       {   69,   13,    1,    0,    4,    0,    0,    3,    0,    0,    0},
    kScaledQuotient  {   75,    7,    1,    0,   13,    0,    0,    5,    0,    0,    0},
    // Of scalar::pointwise, and of conversions. Pieces take a probe for each halving.
    kLookUp          {    3,    2,    1,    0,    0,    0,    0,    1,    0,    0,    0},
    kSegment         {   10,    3,    1,    1,    0,    0,    0,    1,    0,    0,    0},
    kRamp            {   36,    4,    1,    0,    1,    0,    0,    2,    0,    0,    0},
    kPiece           {   10,    4,    1,    0,    0,    0,    0,    1,  1.5,    0,    0},
    kProbe           {    6,    1,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kFloatFunction   {    7,  3.5,    0,    0,    0,    0,    0,  1.5,    0,   14,    0},
    kRescaledCode    {   30,    8,    1,    0,    0,    1,    0,    2,    0,    0,    0},
    kDequantized     {  2.5,  1.5,    1,    0,    0,    0,    0, 0.25,    0,    2,    0},
    kQuantized       {   10,  1.5,    1,    0,    0,    0,    0,  1.5,    0,    3,    0},
    // Of a softmax of int8, of int16 and of floats, and what each line adds.
    kProbability8    {   36,    7,    1,    0,    1,    0,    0,  1.5,    0,    0,    0},
    kProbability16   {   55,   12,    0,    0,    5,    0,    0,    3,    0,    0,    0},
    kLogProbability8 {   50,   10,    2,    0,    0,  2.5,    0,  3.5,    0,    0,    0},
    kLogProbability16{   53,   13,    2,    0,    2,  2.5,    0,  3.5,    0,    0,    0},
    kFloatProbability{   14,    7,    2,    0,    0,    0,    0,    4,    0,   29,    0},
    kLine8           {   39,   12,    0,    0,   13,    0,    0,    4,  0.5,    0,    0},
    kLine16          {   32,   13,    0,    0,    0,    0,    0,    4,  0.5,    0,    0},
    // Of a norm, and what each position and each group add.
    kStandardized    {   14,    6,    1,    2,    1,    0,    0,    2,    0,    0,    0},
    kFloatStandardized{    5,    4,    1,    0,    0,    0,    0,  1.5,    0,   10,    0},
    kNormPosition    {   12,    4,    0,    0,    0,    0,    0,  2.5,    2,    0,    0},
    kDeviation       {   77,   28,    4,    0,   10,    4,    0,    6,    0,    0,    0},
    // A term of a reduction, and then an output.
    kSumTerm         {    3,    1,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kExtremeTerm     {    4,    1,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kIndexTerm       {    6,    1,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kFloatTerm       {    2,    1,    0,    0,    0,    0,    0,    1,    0,    1,    0},
    kPlainTotal      {    8,    3,    1,    0,    0,    0,    0,    1,    1,    0,    0},
    kScaledTotal     {   26,    6,    1,    0,    1,    0,    0,    2,  0.5,    0,    0},
    // Of a pool: a term, a row of a window, a maximum, an average, and the window of a pixel.
    kPoolTerm        {    4,    1,    0,    0,    0,    0,    0,    1,    0,    0,    0},
    kWindowRow       {    4,  0.5,    0,    0,    0,    0,    0,    0,  0.5,    0,    0},
    kPooledMaximum   {    9,  2.5,    1,    0,    0,    0,    0,  0.5,    0,    0,    0},
    kPooledAverage   {   11,    4,    1,    0,    1,    0,    0,    1,  0.5,    0,    0},
    kPatch           {   43,   15,    0,    4,    0,    0,    0,  3.5,    0,    0,    0},
    kAveraging       {    7,    2,    0,    0,    0,    0,    1,    0,    0,    0,    0},
    // Of a resize: a pixel, 16 bytes that are copied, and a blended element.
    kResizedPixel    {   16,   10,    0,    1,    0,    0,    0,    2,    0,    0,    0},
    kCopiedBytes     {    3,    5,    4,    0,    0,    0,    0,    1,    0,    0,    0},
    kBlended8        {   15,    5,    1,    3,    0,    0,    0,    1,    0,    0,    0},
    kBlended16       {   16,    4,    1,    2,    0,  1.5,    0,  0.5,    0,    0,    0},
    // Of scalar/select.h, and an index that is checked and followed.
    kPlainComparison {    5,  1.5,    1,    0,    0,    0,    0,  1.5,    0,    0,    0},
    kComparison      {   10,    6,    1,    4,    0,    0,    0,  3.5,    0,    0,    0},
    kChoice          {    5,    4,    1,    0,    0,    0,    0,  0.5,    0,    0,    0},
    kIndex           {  2.5,  1.5,    0,    1,    0,    0,    0,  0.5,    0,    0,    0},
    // Of portable matrices: a product, any tap of a window and one inside, a matmul's product,
    // and an output.
    kProduct8        {    3,    2,    0,    1,    0,    0,    0,    1,    0,    0,    0},
    kProduct16       {    6,  2.5,    0,    1,    0,    0,    0,    1,    0,    0,    0},
    kFloatProduct    {    1,    2,    0,    0,    0,    0,    0,  0.5,    0,    3,    0},
    kTapTest         {    7,    1,    0,    0,    0,    0,    0,  0.5,    0,    0,    0},
    kTap             {   31,    9,    0,    3,    0,    0,    0,  0.5,  0.5,    0,    0},
    kStridedProduct  {    8,    3,    0,    1,    0,    0,    0,    1,    0,    0,    0},
    kOutput8         {   35,   15,    3,    0,    1,    0,    0,    5,    0,    0,    0},
    kOutput16        {   92,   16,    3,    0,    0,    1,    0,    5,    0,    0,    0},
    kFloatOutput     {   11,    7,    2,    0,    0,    0,    0,  2.5,    0,    4,    0},
    // Of recurrent layers: a step, an element that is widened or summed, a rescale and a gate.
    kStep            {   34,   16,    3,    3,    0,    0,    0,    5,    0,    0,    0},
    kWidened         {  2.5,  1.5,    1,    0,    0,    0,    0,  1.5,    0,    0,    0},
    kRescaledSum     {   15,    5,    1,    0,    1,    0,    0,    1,    0,    0,    0},
    kGate            {   25,    5,    0,    1,    1,    0,    0,    1,    0,    0,    0},
    // Of TFLite's: four products, their row, a filter's tap and its output, a sigmoid, an LSTM's unit.
    kFourProducts8   {    3,    5,    0,    4,    0,    0,    0,    1,    0,    0,    0},
    kFourProducts16  {    2,    6,    0,    0,    0,    2,    0,  0.5,    0,    0,    0},
    kRescaledRow     {   22,    6,    0,    0,    1,    0,    0,    2,    0,    0,    0},
    kSvdfTap         {  0.5,    2,    1,    1,    0,    0,    0,  0.2,    0,    0,    0},
    kSvdfFilter      {   30,   12,    0,    0,    1,    0,    0,    4,    0,    0,    0},
    kSigmoid         {   16,    3,    0,    2,    0,    0,    0,    1,    0,    0,    0},
    kLstmUnit        {  163,   36,    0,    8,    3,    0,    0,   11,    0,    0,    0};
// clang-format on
static_assert(sizeof(machine::Operations) == 11 * sizeof(double));

}  // namespace thimble::cost
