module solver
contains
  subroutine step(n)
    integer :: n
    call nap(n) ! @step
    print *, n
  end subroutine
end module

subroutine nap(n)
  integer :: n
  print *, 'ready'
  flush (6)
  call sleep(n) ! @nap
  print *, n
end subroutine

program heat
  use solver
  call step(1000) ! @heat
  print *, 'done'
end program
