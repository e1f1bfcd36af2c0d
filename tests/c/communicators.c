/* Groups, communicators and topologies, on 6 ranks of one host. */
#include "test.h"

enum { SIZE = 6 };

static const MPI_Comm world = MPI_COMM_WORLD;
static MPI_Group everyone;
static int rank, answer;

#define GIVES(call, expected) CHECK((call) == MPI_SUCCESS && answer == (expected))

/* Checks that a constructor fails and leaves MPI_COMM_NULL in `made`. */
#define REFUSED(call, class)                               \
    do {                                                   \
        MPI_Comm made = world;                             \
        CHECK((call) == (class) && made == MPI_COMM_NULL); \
    } while (0)

/* Checks that the members are these ranks of the world, as digits, and frees the group. */
static void expect_group(MPI_Group group, const char *members) {
    int ranks[SIZE] = {0, 1, 2, 3, 4, 5}, size = strlen(members);
    GIVES(MPI_Group_size(group, &answer), size);
    OK(MPI_Group_translate_ranks(group, size, ranks, everyone, ranks));
    for (int i = 0; i < size; i++) CHECK(ranks[i] == members[i] - '0');
    OK(MPI_Group_free(&group));
    CHECK(group == MPI_GROUP_NULL);
}

/* The same for a communicator, which must work. A rank that is not listed must have none. */
static void expect_comm(MPI_Comm comm, const char *members) {
    MPI_Group group;
    CHECK((comm != MPI_COMM_NULL) == (strchr(members, '0' + rank) != NULL));
    if (comm == MPI_COMM_NULL) return;
    OK(MPI_Barrier(comm));
    OK(MPI_Comm_group(comm, &group));
    OK(MPI_Comm_free(&comm));
    expect_group(group, members);
}

static void groups(void) {
    MPI_Group odd, low, made, freed;
    OK(MPI_Group_range_incl(everyone, 1, (int[][3]){{5, 0, -2}}, &odd));
    OK(MPI_Group_excl(everyone, 3, (int[]){5, 3, 4}, &low));
    GIVES(MPI_Group_rank(odd, &answer), rank % 2 ? 2 - rank / 2 : MPI_UNDEFINED);
    GIVES(MPI_Group_compare(odd, low, &answer), MPI_UNEQUAL);
    OK(MPI_Group_union(odd, low, &made));
    expect_group(made, "53102");
    OK(MPI_Group_intersection(odd, low, &made));
    expect_group(made, "1");
    OK(MPI_Group_range_excl(everyone, 2, (int[][3]){{0, 0, 1}, {2, 7, 3}}, &made));
    expect_group(made, "134");
    OK(MPI_Group_difference(odd, everyone, &made));
    CHECK(made == MPI_GROUP_EMPTY);
    expect_group(made, "");
    expect_group(odd, "531");
    expect_group(freed = low, "012");
    CHECK(MPI_Group_size(freed, &answer) == MPI_ERR_GROUP);
    CHECK(MPI_Group_incl(everyone, 2, (int[]){1, 1}, &made) == MPI_ERR_RANK);
    CHECK(MPI_Group_incl(everyone, -1, &rank, &made) == MPI_ERR_ARG);
    CHECK(MPI_Group_range_incl(everyone, 1, (int[][3]){{0, 3, 0}}, &made) == MPI_ERR_ARG);
    CHECK(MPI_Group_range_incl(everyone, 1, (int[][3]){{0, 2147483647, 1}}, &made) == MPI_ERR_RANK);
}

static void constructors(void) {
    MPI_Comm comm, freed;
    MPI_Group pair;
    MPI_Request request;
    MPI_Errhandler handler;
    OK(MPI_Comm_idup(world, &comm, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    GIVES(MPI_Comm_compare(comm, world, &answer), MPI_CONGRUENT);
    expect_comm(freed = comm, "012345");
    CHECK(MPI_Comm_rank(freed, &answer) == MPI_ERR_COMM && MPI_Comm_free(&freed) == MPI_ERR_COMM);
    CHECK(MPI_Comm_free(&(MPI_Comm){world}) == MPI_ERR_COMM);
    OK(MPI_Comm_split(world, rank ? rank % 2 : MPI_UNDEFINED, -rank, &comm));
    expect_comm(comm, rank % 2 ? "531" : "42");
    OK(MPI_Group_incl(everyone, 2, (int[]){4, 1}, &pair));
    OK(MPI_Comm_create(world, pair, &comm));
    expect_comm(comm, "41");
    if (rank == 1 || rank == 4) {
        OK(MPI_Comm_create_group(world, pair, 7, &comm));
        expect_comm(comm, "41");
        OK(MPI_Comm_create_from_group(pair, "pair", MPI_INFO_NULL, MPI_ERRORS_ABORT, &comm));
        CHECK(MPI_Comm_get_errhandler(comm, &handler) == MPI_SUCCESS && handler == MPI_ERRORS_ABORT);
        expect_comm(comm, "41");
    }
    REFUSED(MPI_Comm_dup(MPI_COMM_NULL, &made), MPI_ERR_COMM);
    REFUSED(MPI_Comm_split(world, -5, 0, &made), MPI_ERR_ARG);
    REFUSED(MPI_Comm_create(MPI_COMM_SELF, pair, &made), MPI_ERR_GROUP);
    REFUSED(MPI_Comm_create_group(world, pair, MPI_ANY_TAG, &made), MPI_ERR_TAG);
    REFUSED(MPI_Intercomm_merge(world, 0, &made), MPI_ERR_COMM);
    REFUSED(MPI_Comm_get_parent(&made), MPI_SUCCESS);
}

static void by_hardware(void) {
    MPI_Comm comm;
    MPI_Info hints;
    OK(MPI_Comm_split_type(world, rank < 4 ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, -rank, MPI_INFO_NULL, &comm));
    expect_comm(comm, "3210");
    OK(MPI_Info_create(&hints));
    OK(MPI_Comm_split_type(world, rank ? MPI_COMM_TYPE_HW_UNGUIDED : MPI_UNDEFINED, 0, hints, &comm));
    expect_comm(comm, "12345");
    SAME(info_value(hints, "mpi_hw_resource_type"), rank ? "dunlin://host" : "(unset)");
    OK(MPI_Comm_split_type(world, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, hints, &comm));
    expect_comm(comm, "12345");
    REFUSED(MPI_Comm_split_type(MPI_COMM_SELF, MPI_COMM_TYPE_HW_UNGUIDED, 0, hints, &made), MPI_SUCCESS);
    REFUSED(MPI_Comm_split_type(world, 12345, 0, hints, &made), MPI_ERR_ARG);
}

static void intercommunicators(void) {
    MPI_Group sides[2], far;
    MPI_Comm inter, merged;
    int high = rank >= 2;
    OK(MPI_Group_range_incl(everyone, 1, (int[][3]){{0, 1, 1}}, &sides[0]));
    OK(MPI_Group_difference(everyone, sides[0], &sides[1]));
    OK(MPI_Intercomm_create_from_groups(sides[high], 1, sides[!high], 1, "both", MPI_INFO_NULL,
                                        MPI_ERRORS_RETURN, &inter));
    GIVES(MPI_Comm_test_inter(inter, &answer), 1);
    GIVES(MPI_Comm_remote_size(inter, &answer), high ? 2 : 4);
    CHECK(MPI_Comm_remote_size(world, &answer) == MPI_ERR_COMM);
    OK(MPI_Comm_remote_group(inter, &far));
    expect_group(far, high ? "01" : "2345");
    OK(MPI_Intercomm_merge(inter, !high, &merged));
    expect_comm(merged, "234501");
    expect_comm(inter, high ? "2345" : "01");
}

static void grids(void) {
    MPI_Comm grid, column;
    int dims[2] = {0, 0}, periods[2] = {0, 1}, coords[2], source;
    OK(MPI_Dims_create(SIZE, 2, dims));
    OK(MPI_Cart_create(world, 2, dims, periods, 1, &grid));
    GIVES(MPI_Topo_test(grid, &answer), MPI_CART);
    OK(MPI_Cart_get(grid, 2, dims, periods, coords));
    CHECK(dims[0] == 3 && dims[1] == 2 && periods[1] && coords[0] == rank / 2 && coords[1] == rank % 2);
    GIVES(MPI_Cart_rank(grid, (int[]){2, -1}, &answer), 5);
    GIVES(MPI_Cart_shift(grid, 0, 1, &source, &answer), rank < 4 ? rank + 2 : MPI_PROC_NULL);
    GIVES(MPI_Cart_map(world, 1, dims, periods, &answer), rank < 3 ? rank : MPI_UNDEFINED);
    CHECK(MPI_Cart_coords(grid, 0, 1, coords) == MPI_ERR_ARG);
    CHECK(MPI_Cart_coords(grid, SIZE, 2, coords) == MPI_ERR_RANK);
    CHECK(MPI_Cartdim_get(world, &answer) == MPI_ERR_TOPOLOGY);
    CHECK(MPI_Dims_create(7, 2, (int[]){2, 0}) == MPI_ERR_DIMS);
    REFUSED(MPI_Cart_create(world, 2, (int[]){3, 3}, periods, 0, &made), MPI_ERR_ARG);
    OK(MPI_Cart_sub(grid, (int[]){1, 0}, &column));
    expect_comm(column, rank % 2 ? "135" : "024");
}

static void graphs(void) {
    MPI_Comm graph;
    int next = (rank + 1) % SIZE, from, weight, to[2] = {-1, -1}, degrees[2];
    OK(MPI_Graph_create(world, 3, (int[]){2, 3, 4}, (int[]){1, 2, 0, 0}, 0, &graph));
    if (rank < 3) {
        GIVES(MPI_Graph_neighbors_count(graph, 0, &answer), 2);
        OK(MPI_Graph_neighbors(graph, 0, 1, to));
        CHECK(to[0] == 1 && to[1] == -1);
    }
    expect_comm(graph, "012");
    REFUSED(MPI_Graph_create(world, 1, (int[]){1}, (int[]){4}, 0, &made), MPI_ERR_RANK);

    OK(MPI_Dist_graph_create(world, 1, &rank, (int[]){1}, &next, &next, MPI_INFO_NULL, 0, &graph));
    GIVES(MPI_Dist_graph_neighbors_count(graph, degrees, degrees + 1, &answer), 1);
    OK(MPI_Dist_graph_neighbors(graph, 1, &from, &weight, 1, to, MPI_UNWEIGHTED));
    CHECK(degrees[0] == 1 && degrees[1] == 1 && (from + 1) % SIZE == rank && weight == rank && to[0] == next);
    expect_comm(graph, "012345");
    OK(MPI_Dist_graph_create_adjacent(world, 1, &from, MPI_UNWEIGHTED, 1, to, MPI_UNWEIGHTED, MPI_INFO_NULL, 0,
                                      &graph));
    GIVES(MPI_Dist_graph_neighbors_count(graph, degrees, degrees + 1, &answer), 0);
    GIVES(MPI_Neighbor_alltoall(&rank, 1, MPI_INT, &answer, 1, MPI_INT, graph), from);
    REFUSED(MPI_Dist_graph_create(world, 1, &rank, (int[]){1}, &next, (int[]){-1}, MPI_INFO_NULL, 0, &made),
            MPI_ERR_ARG);
}

int main(void) {
    init_with_errors_returned();
    OK(MPI_Comm_rank(world, &rank));
    GIVES(MPI_Comm_size(world, &answer), SIZE);
    OK(MPI_Comm_group(world, &everyone));
    groups();
    constructors();
    by_hardware();
    intercommunicators();
    grids();
    graphs();
    return MPI_Finalize();
}
