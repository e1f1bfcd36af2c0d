/* Info objects, and the hints of a communicator. Run with the arguments "one two". */
#include "test.h"

static void keeps_order_and_copies(void) {
    MPI_Info info, copy;
    char key[MPI_MAX_INFO_KEY], value[8] = "xxxxxxx";
    int n, found, size = 0;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "zebra", "old"));
    OK(MPI_Info_set(info, "ant", "\xff not UTF-8"));
    OK(MPI_Info_set(info, "zebra", "stripes"));
    OK(MPI_Info_dup(info, &copy));
    OK(MPI_Info_delete(info, "zebra"));
    OK(MPI_Info_get_nkeys(info, &n));
    CHECK(n == 1);
    SAME(info_value(info, "ant"), "\xff not UTF-8");
    OK(MPI_Info_get_nthkey(copy, 0, key));
    SAME(key, "zebra");
    OK(MPI_Info_get_string(copy, "zebra", &size, value, &found));
    CHECK(found && size == 8 && value[0] == 'x');
    size = 3;
    OK(MPI_Info_get_string(copy, "zebra", &size, value, &found));
    CHECK(size == 8 && memcmp(value, "st\0x", 4) == 0);
    OK(MPI_Info_get(copy, "zebra", 3, value, &found));
    CHECK(memcmp(value, "str\0x", 5) == 0);
    OK(MPI_Info_get_valuelen(copy, "zebra", &n, &found));
    CHECK(n == 7);
    CHECK(MPI_Info_fromint(MPI_Info_toint(copy)) == copy && MPI_Info_f2c(MPI_Info_c2f(copy)) == copy);
    OK(MPI_Info_free(&info));
    OK(MPI_Info_free(&copy));
    CHECK(info == MPI_INFO_NULL);
}

static void refuses_bad_arguments(void) {
    MPI_Info info, stale, env = MPI_INFO_ENV;
    char text[MPI_MAX_INFO_VAL + 2] = {0};
    int n;
    OK(MPI_Info_create(&info));
    CHECK(MPI_Info_set(info, "", "v") == MPI_ERR_INFO_KEY);
    memset(text, 'k', MPI_MAX_INFO_KEY - 1);
    OK(MPI_Info_set(info, text, "v"));
    memset(text, 'k', MPI_MAX_INFO_VAL);
    CHECK(MPI_Info_set(info, text, "v") == MPI_ERR_INFO_KEY);
    OK(MPI_Info_set(info, "k", text));
    text[MPI_MAX_INFO_VAL] = 'k';
    CHECK(MPI_Info_set(info, "k", text) == MPI_ERR_INFO_VALUE);
    CHECK(MPI_Info_delete(info, "absent") == MPI_ERR_INFO_NOKEY);
    CHECK(MPI_Info_get_nthkey(info, -1, text) == MPI_ERR_ARG);
    CHECK(MPI_Info_get_nkeys(info, NULL) == MPI_ERR_ARG);
    stale = info;
    OK(MPI_Info_free(&info));
    CHECK(MPI_Info_get_nkeys(stale, &n) == MPI_ERR_INFO);
    CHECK(MPI_Info_free(&stale) == MPI_ERR_INFO);
    CHECK(MPI_Info_free(&info) == MPI_ERR_INFO);
    CHECK(MPI_Info_free(&env) == MPI_ERR_INFO);
}

static void communicators_keep_known_hints(void) {
    MPI_Info given, used;
    OK(MPI_Info_create(&given));
    OK(MPI_Info_set(given, "mpi_assert_no_any_tag", "true"));
    OK(MPI_Info_set(given, "colour", "red"));
    OK(MPI_Comm_set_info(MPI_COMM_SELF, given));
    OK(MPI_Comm_get_info(MPI_COMM_SELF, &used));
    SAME(info_value(used, "mpi_assert_no_any_tag"), "true");
    SAME(info_value(used, "mpi_assert_no_any_source"), "false");
    SAME(info_value(used, "colour"), "(unset)");
}

int main(void) {
    MPI_Info made;
    char *arguments[] = {"solver", "-v", "in.dat"};
    keeps_order_and_copies();
    OK(MPI_Info_create_env(3, arguments, &made));
    SAME(info_value(made, "command"), "solver");
    SAME(info_value(made, "argv"), "-v in.dat");

    init_with_errors_returned();
    SAME(info_value(MPI_INFO_ENV, "argv"), "one two");
    SAME(info_value(MPI_INFO_ENV, "maxprocs"), "1");
    OK(MPI_Info_set(MPI_INFO_ENV, "mine", "yes"));
    SAME(info_value(MPI_INFO_ENV, "mine"), "yes");
    refuses_bad_arguments();
    communicators_keep_known_hints();
    OK(MPI_Finalize());

    keeps_order_and_copies();
    return 0;
}
