/* The calls of user-level failure mitigation (ULFM), such as MPIX_Comm_revoke. Open MPI declares them here and
 * MPICH in mpi.h, so Dunlin has them in both.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef DUNLIN_MPI_EXT_H
#define DUNLIN_MPI_EXT_H

#include <mpi.h>

#define OMPI_HAVE_MPI_EXT_FTMPI 1

#define MPI_ERR_PROC_FAILED MPIX_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED_PENDING MPIX_ERR_PROC_FAILED_PENDING
#define MPI_ERR_REVOKED MPIX_ERR_REVOKED

#endif
