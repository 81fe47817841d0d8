#pragma once

// Every instruction that a kernel may use: what it reads and writes, the work that it is for a
// core, what it needs of one, and its encodings. `smlad(r4, r2, r3, r4)` is an Instruction.

#include "compiler/machine/instruction.h"

namespace thimble::machine {
// The kinds of operand.
using In = Takes<Reg>;
using LowIn = Takes<Reg, Role::Read, kLowRegisters>;
using Out = Takes<Reg, Role::Written>;
using InOut = Takes<Reg, Role::Updated>;
using StoreIn = Takes<Reg, Role::Stored>;
using AddIn = Takes<Reg, Role::Added>;
using SumInOut = Takes<Reg, Role::Accumulated>;
using AnyIn = Takes<Flexible>;
using ImmIn = Takes<int64_t>;
using MemIn = Takes<Mem>;
using LabelIn = Takes<Label>;
using BaseInOut = Takes<Reg, Role::Stepped>;
using ListOut = Takes<RegisterList, Role::Written>;
using ListData = Takes<RegisterList, Role::Stored>;
using EvenOut = Takes<Reg, Role::Written, kEvenRegisters>;
using EvenSum = Takes<Reg, Role::Accumulated, kEvenRegisters>;
using OddSum = Takes<Reg, Role::Accumulated, kOddRegisters>;
using EvenInOut = Takes<Reg, Role::Updated, kEvenRegisters>;
using OddInOut = Takes<Reg, Role::Updated, kOddRegisters>;
using TypeIn = Takes<LaneType>;
using QIn = Takes<Vec>;
using QOut = Takes<Vec, Role::Written>;
using QInOut = Takes<Vec, Role::Updated>;
using QData = Takes<Vec, Role::Stored>;
using QAny = Takes<PerLane>;

inline constexpr uint32_t kInPlace = kSetsFlags | kShortInPlace;
inline constexpr uint32_t kSpecial = kSetsFlags | kShortSpecial;

// clang-format off
inline constexpr Form<Out, AnyIn> mov{{"mov", Work::Alu, 0, kShortSpecial}},
    movs{{"movs", Work::Alu, 0, kSpecial}}, mvn{{"mvn"}},
    mvns{{"mvns", Work::Alu, 0, kSetsFlags | kShortPlain}};
inline constexpr Form<Out, In> clz{{"clz"}};
inline constexpr Form<Out, ImmIn> movw{{"movw"}};
inline constexpr Form<InOut, ImmIn> movt{{"movt"}};
inline constexpr Form<Out, In, AnyIn> add{{"add", Work::Alu, 0, kShortSpecial}},
    sub{{"sub", Work::Alu, 0, kShortSpecial}}, rsb{{"rsb"}},
    adc{{"adc", Work::Alu, 0, kReadsFlags}}, and_{{"and"}}, orr{{"orr"}}, eor{{"eor"}},
    bic{{"bic"}}, lsl{{"lsl"}}, lsr{{"lsr"}}, asr{{"asr"}}, ror{{"ror"}},
    adds{{"adds", Work::Alu, 0, kSpecial}}, subs{{"subs", Work::Alu, 0, kSpecial}},
    rsbs{{"rsbs", Work::Alu, 0, kSpecial}}, adcs{{"adcs", Work::Alu, 0, kInPlace | kReadsFlags}},
    ands{{"ands", Work::Alu, 0, kInPlace}}, orrs{{"orrs", Work::Alu, 0, kInPlace}},
    eors{{"eors", Work::Alu, 0, kInPlace}}, bics{{"bics", Work::Alu, 0, kInPlace}},
    lsls{{"lsls", Work::Alu, 0, kSpecial | kInPlace}},
    lsrs{{"lsrs", Work::Alu, 0, kSpecial | kInPlace}},
    asrs{{"asrs", Work::Alu, 0, kSpecial | kInPlace}};
inline constexpr Form<In, AnyIn> cmp{{"cmp", Work::Alu, 0, kSpecial}},
    cmn{{"cmn", Work::Alu, 0, kSetsFlags | kShortPlain}},
    tst{{"tst", Work::Alu, 0, kSetsFlags | kShortPlain}};
inline constexpr Form<Out, AnyIn> sxtb{{"sxtb", Work::Extend, 0, kShortPlain}},
    sxth{{"sxth", Work::Extend, 0, kShortPlain}}, uxtb{{"uxtb", Work::Extend, 0, kShortPlain}},
    uxth{{"uxth", Work::Extend, 0, kShortPlain}}, sxtb16{{"sxtb16", Work::Extend, kDsp}},
    uxtb16{{"uxtb16", Work::Extend, kDsp}};
inline constexpr Form<Out, In, ImmIn, ImmIn> sbfx{{"sbfx", Work::Extend}},
    ubfx{{"ubfx", Work::Extend}};
inline constexpr Form<InOut, In, ImmIn, ImmIn> bfi{{"bfi", Work::Extend}};
inline constexpr Form<Out, ImmIn, AnyIn> ssat{{"ssat", Work::Packed}}, usat{{"usat", Work::Packed}};
inline constexpr Form<Out, In, AnyIn> pkhbt{{"pkhbt", Work::Extend, kDsp}},
    pkhtb{{"pkhtb", Work::Extend, kDsp}}, sel{{"sel", Work::Extend, kDsp, kReadsLaneFlags}},
    sxtab16{{"sxtab16", Work::Packed, kDsp}},
    sadd16{{"sadd16", Work::Packed, kDsp, kSetsLaneFlags}},
    ssub8{{"ssub8", Work::Packed, kDsp, kSetsLaneFlags}},
    ssub16{{"ssub16", Work::Packed, kDsp, kSetsLaneFlags}}, qadd{{"qadd", Work::Packed, kDsp}};

// muls(d, n, d) is its only encoding.
inline constexpr Form<Takes<Reg, Role::Written, kLowRegisters>, LowIn, LowIn>
    muls{{"muls", Work::Multiply, 0, kSpecial}};
inline constexpr Form<Out, In, In> mul{{"mul", Work::Multiply}}, smuad{{"smuad", Work::Multiply, kDsp}},
    smmulr{{"smmulr", Work::Multiply, kDsp}}, smulbb{{"smulbb", Work::Multiply, kDsp}};
inline constexpr Form<Out, In, In> smulwb{{"smulwb", Work::Multiply, kDsp}},
    smulwt{{"smulwt", Work::Multiply, kDsp}}, smultt{{"smultt", Work::Multiply, kDsp}};
inline constexpr Form<Out, In, In, AddIn> smlawb{{"smlawb", Work::MultiplyAdd, kDsp}};
inline constexpr Form<Out, In, In, AddIn> mla{{"mla", Work::MultiplyAdd}},
    smlad{{"smlad", Work::MultiplyAdd, kDsp}}, smlabb{{"smlabb", Work::MultiplyAdd, kDsp}},
    smlabt{{"smlabt", Work::MultiplyAdd, kDsp}}, smlatb{{"smlatb", Work::MultiplyAdd, kDsp}},
    smlatt{{"smlatt", Work::MultiplyAdd, kDsp}}, smmla{{"smmla", Work::MultiplyAdd, kDsp}},
    smmlar{{"smmlar", Work::MultiplyAdd, kDsp}};
inline constexpr Form<Out, Out, In, In> smull{{"smull", Work::MultiplyLong}},
    umull{{"umull", Work::MultiplyLong}};
inline constexpr Form<SumInOut, SumInOut, In, In> smlal{{"smlal", Work::MultiplyLong}},
    umlal{{"umlal", Work::MultiplyLong}}, smlald{{"smlald", Work::MultiplyLong, kDsp}},
    smlalbb{{"smlalbb", Work::MultiplyLong, kDsp}};
inline constexpr Form<Out, In, In> udiv{{"udiv", Work::Divide}};

inline constexpr Form<Out, MemIn> ldr{{"ldr", Work::Load, 0, 0, 4}},
    ldrh{{"ldrh", Work::Load, 0, 0, 2}}, ldrb{{"ldrb", Work::Load, 0, 0, 1}},
    ldrsh{{"ldrsh", Work::Load, 0, 0, 2}}, ldrsb{{"ldrsb", Work::Load, 0, 0, 1}};
inline constexpr Form<StoreIn, MemIn> str{{"str", Work::Store, 0, 0, 4}},
    strh{{"strh", Work::Store, 0, 0, 2}}, strb{{"strb", Work::Store, 0, 0, 1}};
inline constexpr Form<Out, Out, MemIn> ldrd{{"ldrd", Work::LoadMany, 0, 0, 4}};
inline constexpr Form<StoreIn, StoreIn, MemIn> strd{{"strd", Work::StoreMany, 0, 0, 4}};
inline constexpr Form<BaseInOut, ListOut>
    ldm{{"ldm", Work::LoadMany, 0, kShortPlain, 4, "{0}!, {1}"}};
inline constexpr Form<BaseInOut, ListData>
    stm{{"stm", Work::StoreMany, 0, kShortPlain, 4, "{0}!, {1}"}};

// Helium. A load zeroes the lanes that are predicated off.
inline constexpr Form<TypeIn, QOut, MemIn> vldrb{{"vldrb", Work::VectorLoad, kHelium, 0, 1}},
    vldrh{{"vldrh", Work::VectorLoad, kHelium, 0, 2}},
    vldrw{{"vldrw", Work::VectorLoad, kHelium, 0, 4}};
inline constexpr Form<TypeIn, QData, MemIn>
    vstrb{{"vstrb", Work::VectorStore, kHelium, kUntyped, 1}},
    vstrh{{"vstrh", Work::VectorStore, kHelium, kUntyped, 2}},
    vstrw{{"vstrw", Work::VectorStore, kHelium, kUntyped, 4}};
// The parts of an interleaving store. They take `r0[0]`, or `r0[0].moving()` to move past it all.
inline constexpr Form<TypeIn, ListData, MemIn>
    vst2[] = {{{"vst20", Work::VectorStore, kHelium, kUntyped}},
    {{"vst21", Work::VectorStore, kHelium, kUntyped}}},
    vst4[] = {{{"vst40", Work::VectorStore, kHelium, kUntyped}},
    {{"vst41", Work::VectorStore, kHelium, kUntyped}},
    {{"vst42", Work::VectorStore, kHelium, kUntyped}},
    {{"vst43", Work::VectorStore, kHelium, kUntyped}}};
inline constexpr Form<TypeIn, QOut, QIn, QAny> vadd{{"vadd", Work::VectorInteger, kHelium}},
    vsub{{"vsub", Work::VectorInteger, kHelium}}, vqadd{{"vqadd", Work::VectorInteger, kHelium}},
    vmin{{"vmin", Work::VectorInteger, kHelium}}, vmax{{"vmax", Work::VectorInteger, kHelium}},
    vshl{{"vshl", Work::VectorInteger, kHelium}}, vshr{{"vshr", Work::VectorInteger, kHelium}},
    vqshl{{"vqshl", Work::VectorShift, kHelium}}, vrshl{{"vrshl", Work::VectorShift, kHelium}},
    vrshr{{"vrshr", Work::VectorShift, kHelium}}, vmul{{"vmul", Work::VectorMultiply, kHelium}},
    vmulh{{"vmulh", Work::VectorMultiply, kHelium}},
    vrmulh{{"vrmulh", Work::VectorMultiply, kHelium}},
    vmullb{{"vmullb", Work::VectorMultiply, kHelium}},
    vmullt{{"vmullt", Work::VectorMultiply, kHelium}},
    vqdmulh{{"vqdmulh", Work::VectorMultiply, kHelium}},
    vqrdmulh{{"vqrdmulh", Work::VectorMultiply, kHelium}};
inline constexpr Form<TypeIn, QOut, QIn, QIn> vabd{{"vabd", Work::VectorInteger, kHelium}},
    vhadd{{"vhadd", Work::VectorInteger, kHelium}};
inline constexpr Form<TypeIn, QInOut, In> vshl_by{{"vshl", Work::VectorInteger, kHelium}};
// On pairs of lanes as complex numbers. With 32-bit lanes the result must not be a source.
// vcadd turns its second source by 90 or 270 degrees. vqdmlsdh gives a product's real parts, and
// vqdmladhx then fills in the imaginary ones.
inline constexpr Form<TypeIn, QOut, QIn, QIn, ImmIn> vcadd{{"vcadd", Work::VectorInteger, kHelium}};
inline constexpr Form<TypeIn, QOut, QIn, QIn> vqdmlsdh{{"vqdmlsdh", Work::VectorMultiply, kHelium}};
inline constexpr Form<TypeIn, QInOut, QIn, QIn>
    vqdmladhx{{"vqdmladhx", Work::VectorMultiply, kHelium}};
// The two parts of a load that parts even lanes from odd ones.
inline constexpr Form<TypeIn, ListOut, MemIn> vld20{{"vld20", Work::VectorLoad, kHelium, kUntyped}};
inline constexpr Form<TypeIn, Takes<RegisterList, Role::Updated>, MemIn>
    vld21{{"vld21", Work::VectorLoad, kHelium, kUntyped}};
inline constexpr Form<QOut, QIn, QIn> vand{{"vand", Work::VectorInteger, kHelium}};
// The first source where the predicate holds, and the second elsewhere.
inline constexpr Form<QOut, QIn, QIn> vpsel{{"vpsel", Work::VectorInteger, kHelium, kReadsPredicate}};
inline constexpr Form<TypeIn, QOut, QIn> vclz{{"vclz", Work::VectorInteger, kHelium}},
    vcls{{"vcls", Work::VectorInteger, kHelium}};
inline constexpr Form<TypeIn, QOut, QIn> vabs{{"vabs", Work::VectorInteger, kHelium}},
    vneg{{"vneg", Work::VectorInteger, kHelium}}, vmovlb{{"vmovlb", Work::VectorInteger, kHelium}};
inline constexpr Form<TypeIn, QInOut, In> vrshl_by{{"vrshl", Work::VectorShift, kHelium}};
inline constexpr Form<TypeIn, QInOut, QIn, In> vmla{{"vmla", Work::VectorMultiply, kHelium}},
    vmlas{{"vmlas", Work::VectorMultiply, kHelium}},
    vqdmlah{{"vqdmlah", Work::VectorMultiply, kHelium}},
    vqrdmlash{{"vqrdmlash", Work::VectorMultiply, kHelium}};
inline constexpr Form<TypeIn, QInOut, QIn> vqmovnb{{"vqmovnb", Work::VectorNarrow, kHelium}},
    vqmovnt{{"vqmovnt", Work::VectorNarrow, kHelium}},
    vqmovunb{{"vqmovunb", Work::VectorNarrow, kHelium}},
    vqmovunt{{"vqmovunt", Work::VectorNarrow, kHelium}};
inline constexpr Form<TypeIn, QInOut, QIn, ImmIn> vqshrnb{{"vqshrnb", Work::VectorNarrow, kHelium}},
    vqshrnt{{"vqshrnt", Work::VectorNarrow, kHelium}},
    vqrshrnb{{"vqrshrnb", Work::VectorNarrow, kHelium}},
    vqrshrnt{{"vqrshrnt", Work::VectorNarrow, kHelium}},
    vsli{{"vsli", Work::VectorInteger, kHelium, kUntyped}};
inline constexpr Form<TypeIn, QOut, In> vdup{{"vdup", Work::VectorInteger, kHelium, kUntyped}};
inline constexpr Form<TypeIn, QOut, ImmIn> vmov{{"vmov", Work::VectorInteger, kHelium}};
inline constexpr Form<TypeIn, QOut, EvenInOut, ImmIn>
    vidup{{"vidup", Work::VectorInteger, kHelium}};
// Into words 0 and 2, and into words 1 and 3.
inline constexpr Form<QInOut, In, In>
    vmov_even{{"vmov", Work::VectorInteger, kHelium, 0, 0, "{0}[2], {0}[0], {1}, {2}"}},
    vmov_odd{{"vmov", Work::VectorInteger, kHelium, 0, 0, "{0}[3], {0}[1], {1}, {2}"}};
inline constexpr Form<Out, QIn> vmov_word0{{"vmov.32", Work::LaneMove, kHelium, 0, 0, "{0}, {1}[0]"}},
    vmov_word2{{"vmov.32", Work::LaneMove, kHelium, 0, 0, "{0}, {1}[2]"}};
inline constexpr Form<TypeIn, QOut, QIn> vrev64{{"vrev64", Work::VectorInteger, kHelium, kUntyped}};
inline constexpr Form<TypeIn, EvenOut, QIn> vaddv{{"vaddv", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, EvenSum, QIn> vaddva{{"vaddva", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, InOut, QIn> vmaxv{{"vmaxv", Work::VectorShift, kHelium}},
    vminv{{"vminv", Work::VectorShift, kHelium}};
inline constexpr Form<TypeIn, EvenOut, QIn, QIn> vmlav{{"vmlav", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, EvenSum, QIn, QIn> vmlava{{"vmlava", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, EvenOut, Takes<Reg, Role::Written, kOddRegisters>, QIn, QIn>
    vmlalv{{"vmlalv", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, EvenSum, OddSum, QIn, QIn>
    vmlalva{{"vmlalva", Work::VectorToScalar, kHelium}};
inline constexpr Form<TypeIn, Takes<Condition>, QIn, QAny>
    vcmp{{"vcmp", Work::VectorMultiply, kHelium, kSetsPredicate}};
// Of f32 lanes.
inline constexpr Form<TypeIn, QInOut, QIn, QAny>
    vfma{{"vfma", Work::VectorMultiply, kHelium | kFloat}},
    vfmas{{"vfmas", Work::VectorMultiply, kHelium | kFloat}};
inline constexpr Form<TypeIn, QOut, QIn, QAny>
    vadd_float{{"vadd", Work::VectorMultiply, kHelium | kFloat}},
    vsub_float{{"vsub", Work::VectorMultiply, kHelium | kFloat}},
    vminnm{{"vminnm", Work::VectorMultiply, kHelium | kFloat}},
    vmaxnm{{"vmaxnm", Work::VectorMultiply, kHelium | kFloat}};
inline constexpr Form<QOut, QIn> vcvt_to_float{{"vcvt.f32.s32", Work::VectorMultiply, kHelium | kFloat}},
    vcvta{{"vcvta.s32.f32", Work::VectorMultiply, kHelium | kFloat}};
inline constexpr Form<TypeIn, In> vctp{{"vctp", Work::Alu, kHelium, kSetsPredicate | kUntyped}};
inline constexpr Form<In> vmsr_p0{{"vmsr", Work::Alu, kHelium, kSetsPredicate, 0, "p0, {0}"}};
inline constexpr Form<EvenInOut, OddInOut, ImmIn, In> sqrshrl{{"sqrshrl", Work::Alu, kHelium}};
inline constexpr Form<EvenInOut, OddInOut, ImmIn> sqshll{{"sqshll", Work::Alu, kHelium}};

inline constexpr Form<LabelIn> branch{{"b", Work::Branch}};
inline constexpr Form<LowIn, LabelIn>
    cbz{{"cbz", Work::Branch, kThumb2}};

// Those that only this folder writes: frames, loops, prefixes, and marks that are no instructions.
namespace derived {
inline constexpr Form<ListData> push{{"push", Work::StoreMany, 0, kShortSpecial}},
    vpush{{"vpush", Work::StoreMany, kHelium}};
inline constexpr Form<ListOut> pop{{"pop", Work::LoadMany, 0, kShortSpecial}},
    vpop{{"vpop", Work::LoadMany, kHelium}};
inline constexpr Form<Out, ImmIn> literal{{"ldr", Work::Load, 0, kShortSpecial, 4}};
inline constexpr Form<LabelIn> bl{{"bl", Work::Call}};
inline constexpr Form<In> bx{{"bx", Work::Branch}};
inline constexpr Form<Out, In> dls{{"dls", Work::LoopStart, kHelium}};
inline constexpr Form<TypeIn, Out, In> dlstp{{"dlstp", Work::LoopStart, kHelium, kUntyped}};
inline constexpr Form<Out, In, LabelIn> wls{{"wls", Work::LoopStart, kHelium}};
inline constexpr Form<TypeIn, Out, In, LabelIn>
    wlstp{{"wlstp", Work::LoopStart, kHelium, kUntyped}};
inline constexpr Form<InOut, LabelIn> loop_end{{"le", Work::LoopEnd, kHelium}},
    letp{{"letp", Work::LoopEnd, kHelium}};
// Each takes its letters from the instructions that follow.
inline constexpr Form<> it{{"it", Work::IfThen, kThumb2, kShortPlain}},
    vpst{{"vpst", Work::Alu, kHelium}};
inline constexpr Opcode vpt{"vpt", Work::VectorMultiply, kHelium, kSetsPredicate};
inline constexpr Form<LabelIn> label_here{{"", Work::Mark}};
inline constexpr Form<> boundary{{"", Work::Mark}}, note{{"", Work::Mark}},
    align{{".p2align 2", Work::Mark}}, pool{{".ltorg", Work::Mark}};
}  // namespace derived
// clang-format on

inline constexpr LaneType f32{'f', 32};

// By the size of an element.
inline const auto& load_signed(int64_t bytes) {
  return bytes == 1 ? ldrsb : bytes == 2 ? ldrsh : ldr;
}
inline const auto& load_unsigned(int64_t bytes) {
  return bytes == 1 ? ldrb : bytes == 2 ? ldrh : ldr;
}
inline const auto& store_sized(int64_t bytes) {
  return bytes == 1 ? strb : bytes == 2 ? strh : str;
}
inline const auto& vldr(int64_t bytes) { return bytes == 1 ? vldrb : bytes == 2 ? vldrh : vldrw; }
inline const auto& vstr(int64_t bytes) { return bytes == 1 ? vstrb : bytes == 2 ? vstrh : vstrw; }

}  // namespace thimble::machine
