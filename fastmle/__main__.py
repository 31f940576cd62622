from fastmle.cli import main

raise SystemExit(main())
