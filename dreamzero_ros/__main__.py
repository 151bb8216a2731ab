from dreamzero_ros.cli import main

raise SystemExit(main())
