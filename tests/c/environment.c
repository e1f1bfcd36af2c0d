/* Versions, the clock, the host, memory, statuses and MPI_T. */
#include <unistd.h>

#include "test.h"

static void versions(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length, yes = -1, no = 0, set;
    MPI_Info info;
    OK(MPI_Get_version(&major, &minor));
    CHECK(major == 5 && minor == 0);
    OK(MPI_Abi_get_version(&major, &minor));
    CHECK(major == 1 && minor == 0);
    OK(MPI_Get_library_version(text, &length));
    CHECK(strstr(text, "Dunlin " DUNLIN_VERSION) == text && length == (int)strlen(text));
    OK(MPI_Abi_get_info(&info));
    SAME(info_value(info, "mpi_count_size"), "8");

    OK(MPI_Abi_get_fortran_booleans(4, &major, &minor, &set));
    CHECK(!set);
    OK(MPI_Abi_set_fortran_booleans(4, &yes, &no));
    CHECK(MPI_Abi_set_fortran_booleans(4, &no, &yes) == MPI_ERR_ABI);
    OK(MPI_Abi_get_fortran_booleans(4, &major, &minor, &set));
    CHECK(set && major == -1 && minor == 0);
    OK(MPI_Info_set(info, "mpi_integer_size", "8"));
    CHECK(MPI_Abi_set_fortran_info(info) == MPI_ERR_ABI);
    OK(MPI_Info_set(info, "mpi_integer_size", "4"));
    OK(MPI_Abi_set_fortran_info(info));
    OK(MPI_Abi_get_fortran_info(&info));
    SAME(info_value(info, "mpi_integer_size"), "4");
}

static void host(void) {
    char name[MPI_MAX_PROCESSOR_NAME], expected[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Info info;
    double started = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - started >= 0.002 && MPI_Wtick() > 0);
    OK(MPI_Get_processor_name(name, &length));
    CHECK(gethostname(expected, sizeof expected) == 0);
    SAME(name, expected);
    OK(MPI_Get_hw_resource_info(&info));
    SAME(info_value(info, "dunlin://host"), "true");
}

static void memory(void) {
    char *block;
    MPI_Info hints;
    OK(MPI_Info_create(&hints));
    OK(MPI_Info_set(hints, "mpi_minimum_memory_alignment", "65536"));
    OK(MPI_Alloc_mem(100, hints, &block));
    CHECK((uintptr_t)block % 65536 == 0);
    CHECK(MPI_Free_mem(block + 1) == MPI_ERR_BASE);
    OK(MPI_Free_mem(block));
    CHECK(MPI_Free_mem(block) == MPI_ERR_BASE);
    CHECK(MPI_Alloc_mem(-1, MPI_INFO_NULL, &block) == MPI_ERR_ARG);
    CHECK(MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &block) == MPI_ERR_NO_MEM);
}

static void statuses(void) {
    MPI_Status status = {0}, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    int source, tag, error, cancelled;
    OK(MPI_Status_set_source(&status, 3));
    OK(MPI_Status_set_tag(&status, 4));
    OK(MPI_Status_set_error(&status, 5));
    OK(MPI_Status_set_cancelled(&status, 6));
    CHECK(status.MPI_SOURCE == 3 && status.MPI_TAG == 4 && status.MPI_ERROR == 5);
    OK(MPI_Status_c2f(&status, fortran));
    CHECK(fortran[MPI_F_SOURCE] == 3 && fortran[MPI_F_TAG] == 4 && fortran[MPI_F_ERROR] == 5);
    OK(MPI_Status_f2c(fortran, &back));
    OK(MPI_Status_get_source(&back, &source));
    OK(MPI_Status_get_tag(&back, &tag));
    OK(MPI_Status_get_error(&back, &error));
    OK(MPI_Test_cancelled(&back, &cancelled));
    CHECK(source == 3 && tag == 4 && error == 5 && cancelled == 1);
    CHECK(MPI_Status_set_tag(MPI_STATUS_IGNORE, 1) == MPI_ERR_ARG);
}

static void control_variable(int index) {
    char name[128], value[1024];
    int size = sizeof name, needed = 0, count, found;
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    OK(MPI_T_cvar_get_info(index, name, &size, NULL, &type, NULL, NULL, &needed, NULL, NULL));
    CHECK(strstr(name, "DUNLIN_") == name && size == (int)strlen(name) + 1 && type == MPI_CHAR && needed > 1);
    OK(MPI_T_cvar_get_index(name, &found));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    OK(MPI_T_cvar_read(handle, value));
    CHECK(found == index && count == (int)strlen(value) + 1);
    CHECK(MPI_T_cvar_write(handle, value) == MPI_T_ERR_CVAR_SET_NEVER);
    OK(MPI_T_cvar_handle_free(&handle));
    CHECK(MPI_T_cvar_read(handle, value) == MPI_T_ERR_INVALID_HANDLE);
}

static void tools(void) {
    int n, provided;
    MPI_T_pvar_session session;
    MPI_T_cvar_handle handle;
    CHECK(MPI_T_cvar_get_num(&n) == MPI_T_ERR_NOT_INITIALIZED);
    for (int i = 0; i < 2; i++) OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    OK(MPI_T_finalize());
    CHECK(provided == MPI_THREAD_MULTIPLE && MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_get_num(&n));
    for (int index = 0; index < n; index++) control_variable(index);
    CHECK(MPI_T_cvar_handle_alloc(n, NULL, &handle, &n) == MPI_T_ERR_INVALID_INDEX);
    OK(MPI_T_pvar_get_num(&n));
    CHECK(n == 26 && MPI_T_category_get_num_events(0, &n) == MPI_T_ERR_INVALID_INDEX);
    CHECK(MPI_T_event_get_index("any", &n) == MPI_T_ERR_INVALID_NAME);
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_pvar_session_free(&session));
    CHECK(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES) == MPI_T_ERR_INVALID_SESSION);
    OK(MPI_T_finalize());
    CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}

int main(void) {
    tools();
    init_with_errors_returned();
    versions();
    host();
    memory();
    statuses();
    tools();
    return MPI_Finalize();
}
