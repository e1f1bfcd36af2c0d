/* Attributes and names of communicators. */
#include "test.h"

static char deleted[16];
static int refusal;

/* Notes the value, and calls MPI on the very attribute that is going. */
static int note(MPI_Comm comm, int keyval, void *value, void *extra) {
    int found, finalized;
    void *seen;
    CHECK(extra == deleted);
    if (refusal) return refusal;
    OK(MPI_Finalized(&finalized));
    OK(MPI_Comm_get_attr(comm, keyval, &seen, &found));
    CHECK(!finalized && found && seen == value);
    OK(MPI_Comm_delete_attr(comm, keyval));
    strcat(deleted, value);
    return MPI_SUCCESS;
}

static int predefined(int keyval) {
    int *value, found;
    OK(MPI_Comm_get_attr(MPI_COMM_WORLD, keyval, &value, &found));
    CHECK(found);
    return *value;
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME], longer[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    OK(MPI_Comm_get_name(MPI_COMM_WORLD, name, &length));
    SAME(name, "MPI_COMM_WORLD");
    OK(MPI_Comm_get_name(MPI_COMM_NULL, name, &length));
    SAME(name, "MPI_COMM_NULL");
    OK(MPI_Comm_set_name(MPI_COMM_SELF, " me  "));
    OK(MPI_Comm_get_name(MPI_COMM_SELF, name, &length));
    CHECK(length == 3 && strcmp(name, " me") == 0);
    memset(longer, 'n', sizeof longer - 1);
    OK(MPI_Comm_set_name(MPI_COMM_SELF, longer));
    OK(MPI_Comm_get_name(MPI_COMM_SELF, name, &length));
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && name[length] == 0);
    CHECK(MPI_Comm_set_name(MPI_COMM_NULL, "x") == MPI_ERR_COMM);
}

int main(void) {
    int keys[3], unused, stale, found, tag_ub = MPI_TAG_UB;
    char *value;
    init_with_errors_returned();
    names();
    CHECK(predefined(MPI_TAG_UB) == 2147483647 && predefined(MPI_IO) == MPI_ANY_SOURCE);
    CHECK(predefined(MPI_LASTUSEDCODE) == MPI_ERR_LASTCODE);
    CHECK(MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, NULL) == MPI_ERR_KEYVAL);
    CHECK(MPI_Comm_delete_attr(MPI_COMM_WORLD, MPI_TAG_UB) == MPI_ERR_KEYVAL);
    CHECK(MPI_Comm_free_keyval(&tag_ub) == MPI_ERR_KEYVAL);
    CHECK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_KEYVAL_INVALID, &value, &found) == MPI_ERR_KEYVAL);

    OK(MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, &unused, NULL));
    OK(MPI_Attr_put(MPI_COMM_WORLD, unused, "u"));
    OK(MPI_Attr_delete(MPI_COMM_WORLD, unused));
    OK(MPI_Attr_get(MPI_COMM_WORLD, unused, &value, &found));
    CHECK(!found);
    stale = unused;
    OK(MPI_Keyval_free(&unused));
    CHECK(unused == MPI_KEYVAL_INVALID && MPI_Attr_put(MPI_COMM_WORLD, stale, "u") == MPI_ERR_KEYVAL);

    for (int i = 0; i < 3; i++) OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note, &keys[i], deleted));
    OK(MPI_Comm_set_attr(MPI_COMM_WORLD, keys[0], "w"));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, keys[1], "a"));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, keys[0], "b"));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, keys[2], "c"));
    refusal = MPI_ERR_QUOTA;
    CHECK(MPI_Comm_set_attr(MPI_COMM_SELF, keys[1], "x") == MPI_ERR_QUOTA);
    CHECK(MPI_Comm_delete_attr(MPI_COMM_SELF, keys[1]) == MPI_ERR_QUOTA);
    refusal = 0;
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, keys[1], "d"));
    for (int i = 0; i < 3; i++) OK(MPI_Comm_free_keyval(&keys[i]));
    SAME(deleted, "a");
    OK(MPI_Finalize());
    SAME(deleted, "adcbw");
    return 0;
}
