from anabranch.cli import main

raise SystemExit(main())
