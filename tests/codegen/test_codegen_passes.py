"""From a kernel's graph to its source, a pass at a time.

A kernel prints as its loops, with a count of the ops in each. Its output is data0.
"""

import re

import numpy as np
from handbuilt import linear, loop, parameter
from printed import GPU, accesses, formula, kernel, listing, stored, text

from uopc import Device, UOp, Variable, dtypes
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.ops import Ops


def row_sums(*transforms, device="INTERP"):
    return kernel(stored(6, 16, device=device).sum(1), *transforms)


def lowered(value, renderer=None):
    return formula(full_graph_rewrite(value.sink(), renderer).src[0])


# Loopify.


def test_axes_become_loops_and_views_become_offsets():
    assert str(row_sums()) == text("""
        r_6_16:
          for ridx0 in range(6):
            float: 1 DEFINE_ACC
            for ridx1 in range(16):
              float: 1 LOAD, 1 ADD
            float: 1 STORE
    """)
    assert accesses(row_sums()) == text("""
        LOAD index(data1, ((ridx0<<4)+ridx1))
        STORE index(data0, ridx0)
    """)


def test_axes_that_are_walked_as_one_are_one_loop():
    assert str(kernel(stored(2, 3, 4).sqrt())) == text("""
        E_24:
          for ridx0 in range(24):
            float: 1 LOAD, 1 SQRT, 1 STORE
    """)


def test_a_loop_is_cut_where_its_offset_would_divide():
    assert accesses(kernel(stored(5, 3).T.flatten().sqrt())) == text("""
        LOAD index(data1, (ridx0+(ridx1*3)))
        STORE index(data0, ((ridx0*5)+ridx1))
    """)


def test_a_mask_becomes_a_gate():
    assert accesses(kernel(stored(5).pad((0, 2)).sqrt())) == text("""
        LOAD index(data1, ridx0, (ridx0<5))
        STORE index(data0, ridx0)
    """)


# Transforms.


def test_upcast_computes_several_outputs_in_each_iteration():
    assert str(row_sums(("UPCAST", 0, 3))) == text("""
        r_6_16:
          for ridx0 in range(2):
            float: 3 DEFINE_ACC
            for ridx2 in range(16):
              float: 3 LOAD, 3 ADD
            float: 3 STORE
    """)


def test_unroll_keeps_several_accumulators():
    assert str(row_sums(("UNROLL", 0, 2))) == text("""
        r_6_16:
          for ridx0 in range(6):
            float: 2 DEFINE_ACC
            for ridx1 in range(8):
              float: 2 LOAD, 2 ADD
            float: 1 ADD, 1 STORE
    """)


def test_vector_sums_in_lanes_and_folds_them_at_the_end():
    assert str(row_sums(("VECTOR", 1, 4))) == text("""
        r_6_16:
          float.vec(4): 1 VECTORIZE
          for ridx0 in range(6):
            float.vec(4): 1 DEFINE_ACC
            for ridx1 in range(4):
              float.vec(4): 1 LOAD, 1 ADD
            float.vec(2): 2 GEP, 1 ADD
            float: 2 GEP, 1 ADD, 1 STORE
    """)


def test_thread_shares_out_a_loop():
    assert str(row_sums(("THREAD", 0, 3))) == text("""
        r_6_16:
          in parallel, for gidx0 in range(2):
            for ridx0 in range((gidx0*3), ((gidx0*3)+3)):
              float: 1 DEFINE_ACC
              for ridx1 in range(16):
                float: 1 LOAD, 1 ADD
              float: 1 STORE
    """)


def test_local_gives_outputs_to_the_threads_of_a_work_group():
    assert str(row_sums(("LOCAL", 0, 3), device=GPU)) == text("""
        r_6_16:
          in parallel, for lidx0 in range(3):
            for ridx0 in range(2):
              float: 1 DEFINE_ACC
              for ridx2 in range(16):
                float: 1 LOAD, 1 ADD
              float: 1 STORE
    """)


def test_group_gives_terms_to_them_and_joins_their_sums_in_local_memory():
    assert str(row_sums(("GROUP", 0, 4), device=GPU)) == text("""
        r_6_16:
          in parallel, for lidx0 in range(4):
            for ridx0 in range(6):
              float: 1 DEFINE_ACC
              for ridx1 in range(4):
                float: 1 LOAD, 1 ADD
              float: 1 STORE, 1 DEFINE_ACC
              1 BARRIER
              for ridx3 in range(4):
                float: 1 LOAD, 1 ADD
              if (lidx0<1):
                float: 1 STORE
              1 BARRIER
    """)


def test_padto_rounds_a_loop_up_and_gates_what_is_over():
    assert str(row_sums(("PADTO", 0, 4))) == text("""
        r_6_16:
          for ridx0 in range(8):
            float: 1 DEFINE_ACC
            for ridx1 in range(16):
              float: 1 LOAD, 1 ADD
            if (ridx0<6):
              float: 1 STORE
    """)


def test_swap_exchanges_two_loops():
    turned = stored(3, 5).T.sqrt()
    assert str(kernel(turned)) == text("""
        E_5_3:
          for ridx0 in range(5):
            for ridx1 in range(3):
              float: 1 LOAD, 1 SQRT, 1 STORE
    """)
    assert str(kernel(turned, ("SWAP", 0, 1))) == text("""
        E_3_5:
          for ridx0 in range(3):
            for ridx1 in range(5):
              float: 1 LOAD, 1 SQRT, 1 STORE
    """)


def test_stage_copies_an_operand_once_for_all_the_rows_that_read_it():
    made = kernel(stored(6, 5) @ stored(5, 3), ("SWAP", 0, 1), ("STAGE", 1, 0))
    assert accesses(made) == text("""
        LOAD index(data2, (ridx0+(ridx3*3)))
        STORE index(scratch4, ridx3)
        LOAD index(data1, ((ridx1*5)+ridx2))
        LOAD index(scratch4, ridx2)
        STORE index(data0, (ridx0+(ridx1*3)))
    """)


def test_tile_reads_a_product_through_local_memory():
    a, b = stored(64, 64, device=GPU), stored(64, 64, device=GPU)
    assert str(kernel(a @ b, ("TILE", 0, 32))) == text("""
        r_64_64_64:
          in parallel, for gidx0 in range(2):
            in parallel, for gidx1 in range(2):
              in parallel, for lidx0 in range(256):
                float.vec(2): 2 LOAD, 1 VECTORIZE, 1 STORE, 2 DEFINE_ACC
                float: 2 GEP, 2 STORE
                for ridx1 in range(4):
                  1 BARRIER
                  float.vec(2): 2 LOAD
                  float: 2 GEP
                  for ridx2 in range(16):
                    float.vec(2): 2 LOAD, 2 GEP, 2 MULACC
                  float: 2 STORE
                  float.vec(2): 1 STORE
                float.vec(2): 2 STORE
    """)


def test_tc_multiplies_tiles_on_tensor_cores():
    a, b = (stored(64, 64, dtype=np.float16) for _ in range(2))
    assert str(kernel(a @ b, ("TC", 0, 32))) == text("""
        r_64_64_64:
          in parallel, for gidx0 in range(2):
            in parallel, for gidx1 in range(2):
              in parallel, for lidx0 in range(128):
                half.vec(8): 2 LOAD, 2 STORE
                float.vec(4): 1 VECTORIZE, 2 DEFINE_ACC
                for ridx1 in range(2):
                  1 BARRIER
                  half.vec(8): 6 LOAD, 2 STORE
                  half.vec(4): 4 GEP
                  float.vec(4): 4 WMMA
                int: 1 AND
                bool: 1 CMPLT
                float: 8 GEP, 12 WHERE, 4 SHUFFLE
                float.vec(4): 2 VECTORIZE
                half.vec(4): 2 CAST, 2 STORE
    """)


def test_the_default_schedule_is_a_list_of_transforms():
    made = kernel(stored(1024, 1024, device=GPU).sum(1)).hand_coded_optimizations()
    assert (
        " ".join(f"{o.op.name}({o.axis}, {o.amt})" for o in made.applied_opts)
        == "VECTOR(1, 4) GROUP(0, 256) THREAD(0, 1)"
    )


# Vectorizing, unrolling and transposing.


def test_consecutive_lanes_keep_one_offset_and_others_get_one_each():
    made = kernel(stored(4) + stored(12)[::3], ("VECTOR", 0, 4))
    assert accesses(made) == text("""
        LOAD index(data1, 0)
        LOAD index(data2, vectorize(0, 3, 6, 9))
        STORE index(data0, 0)
    """)


def test_lanes_that_do_not_divide_the_loop_are_gated():
    assert accesses(kernel(stored(3).sqrt(), ("VECTOR", 0, 4))) == text("""
        LOAD index(data1, 0, vectorize(True, True, True, False))
        STORE index(data0, 0, vectorize(True, True, True, False))
    """)


def test_an_unrolled_sum_is_a_tree():
    *_, store = kernel(stored(4).sum(), ("UNROLL", 0, 0)).linearize().uops
    terms = re.sub(r"load\(index\(data1, (\d)\)\)", r"x[\1]", formula(store.src[1]))
    # The operands of an add are in the order of their hashes.
    assert re.sub(r"x\[\d\]", "x", terms) == "((x+x)+(x+x))"
    assert sorted(map(sorted, re.findall(r"\(x\[(\d)\]\+x\[(\d)\]\)", terms))) == [
        ["0", "1"],
        ["2", "3"],
    ]


def test_unrolled_gathers_become_loads_of_rows():
    made = kernel(stored(4, 4, device="CLANG").T.contiguous(), ("VECTOR", 1, 4), ("UPCAST", 0, 4))
    assert accesses(made) == text("""
        LOAD index(data1, (0+0))
        LOAD index(data1, (0+4))
        LOAD index(data1, (0+8))
        LOAD index(data1, (0+12))
        STORE index(data0, 0)
        STORE index(data0, 4)
        STORE index(data0, 8)
        STORE index(data0, 12)
    """)


# Expansions.


def test_an_op_that_the_device_lacks_becomes_others():
    assert str(kernel(stored(8, device="CLANG").exp2())) == text("""
        E_8:
          for ridx0 in range(8):
            float: 1 LOAD, 2 WHERE, 1 ADD, 2 SUB, 6 MULACC, 2 BITCAST, 2 MUL, 1 STORE
            bool: 2 CMPLT
            uint: 1 BITCAST, 1 SHR, 2 SHL, 1 SUB
    """)


def test_constants_make_cheaper_ops():
    i, j, host = Variable("i", 0, 999), Variable("j", 0, 999), Device["INTERP"].renderer
    assert lowered(i * 8 - j, host) == "((i<<3)-j)"
    assert lowered(i // 4 + j % 4, host) == "((i>>2)+(j&3))"


def test_dividing_by_a_constant_is_multiplying():
    *_, store = kernel(stored(1, dtype=np.uint16) // 3).linearize().uops
    assert (
        formula(store.src[1])
        == "cast(((cast(load(index(data1, 0)), dtypes.uint)*43691)>>17), dtypes.ushort)"
    )


def test_a_target_without_vectors_gets_an_op_for_each_lane():
    x, y = (Variable(name, 0, 9) for name in "xy")
    pair = UOp(Ops.VECTORIZE, dtypes.int.vec(2), (x, y))
    assert lowered(pair * pair) == "vectorize((x*x), (y*y))"


# Linearizing.


def test_each_node_goes_in_the_outermost_loop_that_can_hold_it():
    i, j = loop(4, 0), loop(5, 1)
    assert listing(linear(parameter(0).index(i * 5 + j).store(i * i))) == text("""
        %0 = DEFINE_GLOBAL dtypes.int.ptr() 0
        %1 = CONST dtypes.int 0
        %2 = CONST dtypes.int 4
        %3 = CONST dtypes.int 5
        %4 = RANGE dtypes.int %1 %2 0
          %5 = MUL dtypes.int %4 %3
          %6 = MUL dtypes.int %4 %4
          %7 = RANGE dtypes.int %1 %3 1
            %8 = ADD dtypes.int %5 %7
            %9 = INDEX dtypes.int.ptr() %0 %8
            %10 = STORE dtypes.void %9 %6
          %11 = ENDRANGE dtypes.void %7
        %12 = ENDRANGE dtypes.void %4
    """)


def test_stores_with_one_gate_share_a_branch():
    i = loop(8)
    stores = (parameter(number).index(i).store(i, i < 5) for number in (0, 1))
    assert listing(linear(*stores)) == text("""
        %0 = DEFINE_GLOBAL dtypes.int.ptr() 0
        %1 = DEFINE_GLOBAL dtypes.int.ptr() 1
        %2 = CONST dtypes.int 0
        %3 = CONST dtypes.int 8
        %4 = CONST dtypes.int 5
        %5 = RANGE dtypes.int %2 %3 0
          %6 = INDEX dtypes.int.ptr() %0 %5
          %7 = CMPLT dtypes.bool %5 %4
          %8 = INDEX dtypes.int.ptr() %1 %5
          %9 = IF dtypes.void %7
            %10 = STORE dtypes.void %6 %5 %9
            %11 = STORE dtypes.void %8 %5 %9
          %12 = ENDIF dtypes.void %9
        %13 = ENDRANGE dtypes.void %5
    """)


# Rendering.


def test_c_has_a_statement_for_each_value():
    source = row_sums(device="CLANG").to_program().src
    assert source[source.index("void uopc_kernel") :].partition("\n")[2].rstrip() == text("""
          f32 *data0 = buffers[0];
          f32 *data1 = buffers[1];
          for (i32 r0 = 0; r0 < 6; r0++) {
            i32 v1 = r0 << 4;
            f32 v2 = 0.0f;
            for (i32 r3 = 0; r3 < 16; r3++) {
              i32 v4 = v1 + r3;
              f32 v5 = data1[v4];
              f32 v6 = v2 + v5;
              v2 = v6;
            }
            data0[r0] = v2;
          }
        }
    """)
